//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// TestEgress uses one guest throughout. It is not parallel, since it counts the process's descriptors.
func TestEgress(t *testing.T) {
	upstream := rig.NewUpstream(t)
	serveTCP(t, upstream, "count.example.com:7000", func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		fmt.Fprintln(conn, n)
	})
	resets := serveResets(t, upstream)
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir, Egress: gatewayWithRecords(t)})
	create := func(name, image string) *host.Session {
		spec := upstream.Spec
		spec.Image = image
		s := rig.Create(t, h, name, spec)
		rig.Must(t, s.SetSecret(rig.Context(t), "TOKEN", "s3cret\n"))
		return s
	}
	s := create("box", "tools")
	if stored, err := os.Stat(rig.SessionPath(dir, "box", "secrets/TOKEN.json")); err != nil || stored.Mode() != 0o600 {
		t.Errorf("the secret is stored as %v (%v), want mode 0600", stored, err)
	}

	for _, part := range []struct {
		name string
		test func(*testing.T, *rig.Upstream, *host.Session)
	}{
		{"curl", checkCurl}, {"git", checkGit}, {"node", checkNode}, {"strict", checkStrictVerifiers},
		{"events", checkEventStream}, {"websocket", checkWebSocket}, {"tcp", checkTCP},
		{"quoted secret", checkQuotedSecret}, {"resets", resets}, {"many forwarded", checkEgressAtForwardLimit},
		{"addresses", checkPublicAddresses}, {"records", checkRecords}, {"many connections", checkManyConnections},
		{"refusals", checkRefusals}, {"update", checkPolicyUpdate}, {"rebuilt trust", checkRebuiltTrustStore},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, upstream, s) })
	}

	t.Run("new hosts", func(t *testing.T) { checkSecretWithNewHosts(t, dir, s) })

	t.Run("saved tokens", func(t *testing.T) { checkSavedTokens(t, s) })

	showSecret := send("$TOKEN")
	t.Run("another session's token", func(t *testing.T) {
		thief := create("thief", "")
		rig.WantOutput(t, thief, showSecret, "s3cret\n")
		cmd := rig.Script(t, thief, showSecret+" -w %{http_code}")
		cmd.Env = []string{"TOKEN=" + rig.Output(t, rig.Script(t, s, "cat /run/waxvm/secrets/TOKEN"))}
		if got := rig.Output(t, cmd); !strings.Contains(got, "from an earlier boot or another session") || !strings.HasSuffix(got, "\n401") {
			t.Errorf("got %q, want a 401 that says why", got)
		}
		awaitAudit(t, thief, "/auth 401", "another session")
	})

	t.Run("next host", func(t *testing.T) {
		const identity = "echo $TOKEN; cat /proc/sys/kernel/random/boot_id $NODE_EXTRA_CA_CERTS"
		before := rig.Output(t, rig.Script(t, s, identity))
		rig.Must(t, h.Close())
		s := rig.Session(t, rig.OpenHost(t, host.Config{Dir: dir, Egress: fixture.Gateway()}), "box")
		rig.WantOutput(t, s, identity+"; "+showSecret, before+"s3cret\n")
	})
}

func checkRefusals(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	upstream.HandleFunc("/never", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a request for %s arrived", r.Host) })
	rig.Update(t, s, func(spec *host.Spec) {
		spec.Allow = append(spec.Allow, "private.example.com", "impostor.test")
		spec.ConnectTo["impostor.test:443"] = spec.ConnectTo[rig.APIHost+":443"]
	})
	for _, c := range []struct {
		args, want, audit string
		refused           []string
	}{
		{"https://other.example.com/never", "000 exit 6", "--allow other.example.com", []string{"other.example.com"}},
		{"https://" + rig.APIHost + ":8443/never", "000 exit 7", "--allow " + rig.APIHost + ":8443", []string{rig.APIHost + ":8443"}},
		{"http://" + rig.FilesHost + "/never", "000 exit ", "--allow " + rig.FilesHost + ":80", []string{rig.FilesHost + ":80"}},
		{"-k https://192.0.2.1/never", "000 exit ", "192.0.2.1:443: only names can be allowed", nil},
		{"-H 'Host: " + rig.FilesHost + "' https://" + rig.APIHost + "/never", "421 exit 0", `the request is for "` + rig.FilesHost, nil},
		{"-k --connect-to ::" + rig.APIHost + ": https://" + rig.FilesHost + "/never", "421 exit 0", "the TLS server name", nil},
		{"https://private.example.com/never", "403 exit 0", "private.example.com resolves to a private address", nil},
		{"https://impostor.test/never", "502 exit 0", "bad certificate", nil},
	} {
		r := rig.Try(t, rig.Script(t, s, "curl -so /dev/null -w %{http_code} "+c.args+`; echo " exit $?"`))
		if !strings.HasPrefix(r.Stdout, c.want) || !slices.Equal(r.EgressDenied, c.refused) {
			t.Errorf("curl %s gave %q and the refusals %q, want %q and %q", c.args, r.Stdout, r.EgressDenied, c.want, c.refused)
		}
		awaitAudit(t, s, c.audit)
	}
	rig.WantOutput(t, s, "curl -sk https://203.0.113.9/never; echo $?", "7\n") // there is no route
	rig.WantOutput(t, s, "sudo -u agent sudo printenv NODE_EXTRA_CA_CERTS", "/run/waxvm/ca.crt\n")
}

func checkPolicyUpdate(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	const name = "new.example.com"
	dropped := make(chan struct{})
	upstream.HandleFunc("/endless", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "begun")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		close(dropped)
	})
	rig.Update(t, s, func(spec *host.Spec) {
		spec.Allow, spec.ConnectTo[name+":443"] = append(spec.Allow, "*.example.com"), spec.ConnectTo[rig.APIHost+":443"]
	})
	cmd := s.Command(rig.Context(t), "curl", "-sN", "https://"+name+"/endless")
	stdout, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	rig.WantNext(t, stdout, "begun\n")

	rig.Update(t, s, func(spec *host.Spec) { spec.Allow = upstream.Spec.Allow })
	if cmd.Wait() == nil {
		t.Error("a download ended well after its rule had gone")
	}
	<-dropped
	rig.WantOutput(t, s, "curl -s https://"+name+"/hello; echo $?", "6\n")

	rig.Update(t, s, func(spec *host.Spec) { spec.UpstreamCA = nil })
	rig.WantOutput(t, s, "curl -so /dev/null -w %{http_code} https://"+rig.APIHost+"/hello", "502")
	rig.Update(t, s, func(spec *host.Spec) { spec.UpstreamCA = upstream.Spec.UpstreamCA })
}

func checkRebuiltTrustStore(t *testing.T, _ *rig.Upstream, s *host.Session) {
	// The script keeps only one of Debian's CAs, so that it takes seconds under emulation and not minutes.
	rig.Output(t, rig.Script(t, s, `sed -i '0,/^mozilla/!d' /etc/ca-certificates.conf && rm /etc/ssl/certs/* && update-ca-certificates`))
	rig.WantOutput(t, s, `env -i curl -sS https://`+rig.APIHost+`/hello; env -i python3 -c '
import urllib.request
print(urllib.request.urlopen("https://`+rig.APIHost+`/hello").status)'`, "hello\n200\n")
}

// The tenant sends requests in a loop while its host is replaced. Only the request in flight when the host closes may fail.
func TestEgressWaitsForTheNextHost(t *testing.T) {
	t.Parallel()
	config := host.Config{Dir: rig.StateDir(t), Egress: fixture.Gateway()}
	h := rig.OpenHost(t, config)
	s := rig.Create(t, h, "box", rig.NewUpstream(t).Spec)
	loop := rig.ScriptWithID(t, s, "while [ ! -e /run/stop ]; do "+rig.FetchHello+" || echo failed; done; "+rig.FetchHello)
	rig.WantNext(t, rig.StartReading(t, loop), "hello\n")
	rig.Must(t, errors.Join(loop.Detach(), h.Close()))
	time.Sleep(3 * time.Second) // the outage, long enough for several requests to fail if they didn't wait
	s = rig.Session(t, rig.OpenHost(t, config), "box")
	rig.Must(t, s.WriteFile(rig.Context(t), "/run/stop", nil, 0o600))
	if got := rig.Output(t, s.Attach(rig.Context(t), loop.ID)); strings.Count(got, "failed") > 1 || !strings.HasSuffix(got, "hello\n") {
		t.Errorf("the requests gave %q", got)
	}
}

// serveTCP allows the target HOST:PORT, and calls serve for each connection to it.
func serveTCP(t *testing.T, upstream *rig.Upstream, target string, serve func(net.Conn)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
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
	upstream.Spec.Allow, upstream.Spec.ConnectTo[target] = append(upstream.Spec.Allow, target), listener.Addr().String()
}

// wantOutputAsEachUser runs a script as root and as an ordinary user, and checks its output both times.
func wantOutputAsEachUser(t *testing.T, s *host.Session, text, want string) {
	t.Helper()
	for _, user := range []string{"root", "agent"} {
		cmd := rig.Script(t, s, "cd && "+text)
		cmd.User = user
		if got := rig.Output(t, cmd); got != want {
			t.Errorf("as %s, %q printed %q, want %q", user, text, got, want)
		}
	}
}

// awaitAudit waits for a line in the audit log that contains all the parts. It fails if the log contains the secret.
func awaitAudit(t *testing.T, s *host.Session, parts ...string) {
	t.Helper()
	rig.PollUntil(t, fmt.Sprintf("the audit log has %q", parts), func() bool {
		logs, err := s.Logs(rig.Context(t))
		rig.Must(t, err)
		if strings.Contains(string(logs.Audit), "s3cret") {
			t.Fatalf("the audit log has the secret:\n%s", logs.Audit)
		}
		return slices.ContainsFunc(strings.Split(string(logs.Audit), "\n"), func(line string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
		})
	})
}
