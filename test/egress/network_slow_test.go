//go:build linux && slow

package egress

import (
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowNamesAndConnections(t *testing.T) {
	dir := rig.StateDir(t)
	rig.BuildImage(t, dir, "clients", rig.DebianWith(t, clientPackages...))
	spec := rig.NewUpstream(t).Spec
	spec.Image, spec.Allow = "clients", append(spec.Allow, "tcp://"+rig.APIHost+":53")
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir, Egress: gatewayWithRecords(t)}), "box", spec)

	t.Run("ipaddr.js", func(t *testing.T) {
		rig.WantOutput(t, s, `node -e 'require("dns").lookup("`+rig.APIHost+`", (_, a) => console.log(require("ipaddr.js").parse(a).range()))'`, "unicast\n")
	})
	t.Run("pymongo", func(t *testing.T) {
		rig.WantOutput(t, s, `python3 -c '
from pymongo.uri_parser import parse_uri
found = parse_uri("mongodb+srv://`+rig.APIHost+`/")
print(sorted(found["nodelist"]), found["options"]["replicaset"])'`, "[('shard0.example.com', 27017), ('shard1.example.com', 27018)] rs0\n")
	})
	t.Run("dig", func(t *testing.T) { // the DNS server shares its TCP port with a rule
		rig.WantOutput(t, s, "dig +short +time=60 TXT "+rig.FilesHost+" | tr -cd x | wc -c", "5000\n")
	})
	t.Run("limit", func(t *testing.T) {
		rig.WantOutput(t, s, holdConnections(518), "512 hello\n"+
			"6 waxvm gateway: the session has 512 connections open, which is the limit; close some, or give the session more memory\n")
	})
}
