package host_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/waxvm/waxvm"

// listDeps returns the distinct words that a `go list` template gives for all that some packages
// link on Linux. Cgo is on, so that any use of it shows.
func listDeps(t *testing.T, pattern, template string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", template, module+"/"+pattern)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS=linux", "CGO_ENABLED=1"), t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(output))))
}

func TestHostLinksFewModules(t *testing.T) {
	outside := listDeps(t, "host", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}")
	if len(outside) > 9 || !slices.Contains(outside, "google.golang.org/grpc") {
		t.Errorf("host links %q, want gRPC and at most nine modules in all", outside)
	}
}

func TestUnwantedImports(t *testing.T) {
	for _, rule := range []struct{ why, packages, unwanted string }{
		{"a command line", "host", `cobra|pflag|urfave/cli|/mpb|^golang.org/x/term$`},
		{"a registry client", "host", `containerregistry|containerd|docker|oras`},
		{"MCP", "host", `modelcontextprotocol|\bmcp\b`},
		{"a fleet", "host", `k8s\.io|/internal/fleet`},
		{"SSH", "host", `/ssh$|sftp`},
		{"telemetry", "host", `opentelemetry|opencensus|prometheus`},
		{"the guest", "host/...", "^" + module + "/guest"},
		{"the host", "guest/...", "^" + module + "/host"},
		{"what would slow the start of every call", "guest/cmd/waxvm-tenant", `^net$|protobuf|grpc`},
	} {
		unwanted := regexp.MustCompile(rule.unwanted)
		deps := listDeps(t, rule.packages, "{{.ImportPath}}")
		if len(deps) == 0 {
			t.Errorf("%s names no package", rule.packages)
		}
		for _, dep := range deps {
			if unwanted.MatchString(dep) {
				t.Errorf("%s must not link %s, but links %s", rule.packages, rule.why, dep)
			}
		}
	}
}

func TestNoCgo(t *testing.T) {
	if users := listDeps(t, "...", "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}"); len(users) > 0 {
		t.Errorf("these packages use cgo: %q", users)
	}
}
