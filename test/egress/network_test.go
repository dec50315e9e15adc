//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// gatewayWithRecords returns a gateway whose resolver has SRV and TXT records. Any other lookup fails the test.
func gatewayWithRecords(t *testing.T) host.Gateway {
	config := fixture.GatewayConfig()
	config.LookupSRV = func(_ context.Context, name string) ([]*net.SRV, error) {
		switch name {
		case "_mongodb._tcp." + rig.APIHost:
			return []*net.SRV{{Target: "shard0.example.com.", Port: 27017, Priority: 1, Weight: 2}, {Target: "shard1.example.com.", Port: 27018}}, nil
		case "_ldap._tcp." + rig.APIHost:
			return nil, &net.DNSError{IsNotFound: true}
		case "_sip._tcp." + rig.APIHost:
			return nil, errors.New("s3cret")
		}
		t.Errorf("the host looked up the SRV records of %s", name)
		return nil, nil
	}
	config.LookupTXT = func(_ context.Context, name string) ([]string, error) {
		switch name {
		case rig.APIHost:
			return []string{"replicaSet=rs0"}, nil
		case rig.FilesHost:
			return []string{strings.Repeat("x", 5000), ""}, nil // too long for a datagram
		}
		t.Errorf("the host looked up the TXT records of %s", name)
		return nil, nil
	}
	return egress.New(config)
}

func checkPublicAddresses(t *testing.T, _ *rig.Upstream, s *host.Session) {
	printed := rig.Output(t, rig.Script(t, s, `python3 -c '
import ipaddress, socket
a = ipaddress.ip_address(socket.gethostbyname("`+rig.APIHost+`"))
assert a.is_global and not a.is_private and not a.is_reserved, a
print(a, end="")'`))
	if address := netip.MustParseAddr(printed); !address.IsGlobalUnicast() || address.IsPrivate() {
		t.Errorf("Go takes %s as a private or special address", address)
	}
}

func checkRecords(t *testing.T, _ *rig.Upstream, s *host.Session) {
	const script = `const dns = require("dns").promises, api = "` + rig.APIHost + `"
		const show = query => query.catch(error => error.code).then(result => console.log(JSON.stringify(result)))
		async function main() {
			await show(dns.resolveSrv("_mongodb._tcp." + api).then(all => all.map(r => [r.name, r.port, r.priority, r.weight])))
			await show(dns.resolveTxt(api))
			await show(dns.resolveTxt("` + rig.FilesHost + `").then(all => all[0].join("").length))
			for (const service of ["_ldap", "_sip", "_http", "_data"]) await show(dns.resolveSrv(service + "._tcp." + api))
			await show(dns.resolveSrv("_mongodb._tcp.db.test"))
			await show(dns.resolveTxt("data." + api))
			await show(dns.resolveTxt("_grpc_config." + api))
		}
		main()`
	r := rig.Try(t, s.Command(rig.Context(t), "node", "-e", script))
	want := []string{
		`[["shard0.example.com",27017,1,2],["shard1.example.com",27018,0,0]]`, `[["replicaSet=rs0"]]`, "5000",
		`"ENODATA"`, `"ESERVFAIL"`, `"ENODATA"`, `"ENOTFOUND"`, `"ENOTFOUND"`, `"ENOTFOUND"`, `"ENOTFOUND"`,
	}
	if got := strings.Fields(r.Stdout); !slices.Equal(got, want) {
		t.Errorf("got %q and %q, want %q", got, r.Stderr, want)
	}
	if want := []string{"_data._tcp." + rig.APIHost, "db.test", "data." + rig.APIHost}; !slices.Equal(r.EgressDenied, want) {
		t.Errorf("the refusals are %q, want %q", r.EgressDenied, want)
	}
	awaitAudit(t, s, "DNS SRV _mongodb._tcp."+rig.APIHost+" records=2")
	awaitAudit(t, s, "DNS SRV _sip._tcp."+rig.APIHost+" failed: the host's resolver failed")
}

// holdConnections returns a script that opens connections, sends a request on each, and keeps them all open.
// It prints how many got each body.
func holdConnections(count int) string {
	return fmt.Sprintf(`python3 -c '
import collections, socket
name = "%s"
address = socket.gethostbyname(name)
def request(conn):
    conn.sendall(f"GET /hello HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
def body(conn):
    with conn.makefile("rb") as reply:
        while reply.readline().strip(): pass
        return reply.readline().decode().strip()
held = []
for _ in range(%d):
    held.append(socket.socket())
    held[-1].connect((address, 80))
    request(held[-1])
for text, count in collections.Counter(map(body, held)).most_common(): print(count, text)'`, rig.APIHost, count)
}

func checkManyConnections(t *testing.T, _ *rig.Upstream, s *host.Session) {
	rig.WantOutput(t, s, holdConnections(500), "500 hello\n")
}
