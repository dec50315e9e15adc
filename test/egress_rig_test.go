//go:build linux

package test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// The names that lead to an outside's web server. Only the first has the secret.
const (
	apiName   = "api.example.com"
	filesName = "files.example.com"
)

// An outside is the servers that a test's guests can reach, all on loopback.
type outside struct {
	*http.ServeMux
	spec host.Spec // allows the web server, with HTTPS and on port 80, and has the secret TOKEN
}

func newOutside(t *testing.T) *outside {
	mux := http.NewServeMux()
	mux.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	mux.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream") // which the gateway does not redact
		fmt.Fprintln(w, r.Header.Get("Authorization"))
	})
	secure, certificate := fixture.HTTPS(mux)
	t.Cleanup(secure.Close)
	plain := httptest.NewServer(mux)
	t.Cleanup(plain.Close)
	address := secure.Listener.Addr().String()
	return &outside{mux, host.Spec{
		IdleTimeout: -1,
		Allow:       []string{apiName, filesName, apiName + ":80"},
		Secrets:     []host.Secret{{Name: "TOKEN", Hosts: []string{apiName}}},
		ConnectTo:   map[string]string{apiName + ":443": address, filesName + ":443": address, apiName + ":80": plain.Listener.Addr().String()},
		UpstreamCA:  certificate,
	}}
}

// serveTCP allows a HOST:PORT, and has a function serve each connection to it.
func (o *outside) serveTCP(t *testing.T, target string, serve func(net.Conn)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	context.AfterFunc(t.Context(), func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	o.spec.Allow, o.spec.ConnectTo[target] = append(o.spec.Allow, target), listener.Addr().String()
}

// expectAsEachUser is expect, as root and as uid 1000.
func expectAsEachUser(t *testing.T, s *host.Session, text, want string) {
	t.Helper()
	for _, user := range []string{"root", "agent"} {
		cmd := script(t, s, "cd && "+text)
		cmd.User = user
		if got := output(t, cmd); got != want {
			t.Errorf("as %s, %q printed %q, want %q", user, text, got, want)
		}
	}
}

// awaitAudit waits for a line in the audit log that has all the parts. No line may have the secret.
func awaitAudit(t *testing.T, s *host.Session, parts ...string) {
	t.Helper()
	pollUntil(t, fmt.Sprintf("the audit log has %q", parts), func() bool {
		logs, err := s.Logs(testContext(t))
		must(t, err)
		if strings.Contains(string(logs.Audit), "s3cret") {
			t.Fatalf("the audit log has the secret:\n%s", logs.Audit)
		}
		return slices.ContainsFunc(strings.Split(string(logs.Audit), "\n"), func(line string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
		})
	})
}

func updateSpec(t *testing.T, s *host.Session, change func(*host.Spec)) {
	t.Helper()
	must(t, s.Update(testContext(t), change))
}
