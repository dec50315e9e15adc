package egressflags

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// applyLine applies a command line to a spec. The first word is "mcp" or "update".
// The others are flags in short form: allow:RULE, secret:NAME=HOST, route:FROM=TO and ca:PEM.
func applyLine(spec *host.Spec, line string) {
	words := strings.Fields(line)
	f := Flags{Temporary: words[0] == "mcp", routes: map[string]string{}}
	for _, word := range words[1:] {
		flag, value, _ := strings.Cut(word, ":")
		left, right, _ := strings.Cut(value, "=")
		switch flag {
		case "allow":
			f.allow = append(f.allow, value)
		case "secret":
			f.secrets = append(f.secrets, secret{Secret: host.Secret{Name: left, Hosts: []string{right}}})
		case "route":
			f.routes[left] = right
		case "ca":
			f.upstreamCA, f.pem = "file", []byte(value)
		}
	}
	f.Apply(spec)
}

func TestTemporaryFlagsLastUntilTheNext(t *testing.T) {
	const line = "mcp allow:a secret:K=a route:a=1 ca:A"
	for lines, want := range map[string]string{
		line + "; " + line:           "[a] [K[a]] map[a:1] A",
		line + "; " + line + "; mcp": "[] [] map[] ",
		"update allow:a allow:b secret:K=b route:a=2 ca:B; " + line + "; " + line + "; mcp": "[a b] [] map[a:2] B",
		line + "; update allow:a secret:K=b route:a=2 ca:B; mcp":                            "[a] [K[b]] map[a:2] B",
		line + "; update allow:b; mcp allow:c":                                              "[b c] [] map[] ",
		"update allow:a allow:b; mcp allow:none allow:a; mcp":                               "[] [] map[] ",
	} {
		var spec host.Spec
		for line := range strings.SplitSeq(lines, ";") {
			applyLine(&spec, line)
		}
		var secrets []string
		for _, s := range spec.Secrets {
			secrets = append(secrets, fmt.Sprint(s.Name, s.Hosts))
		}
		if got := fmt.Sprintf("%v %v %v %s", slices.Sorted(slices.Values(spec.Allow)), secrets, spec.ConnectTo, spec.UpstreamCA); got != want {
			t.Errorf("%q leaves %q, want %q", lines, got, want)
		}
	}
}
