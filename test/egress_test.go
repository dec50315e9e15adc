//go:build linux

package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// TestEgress uses one guest throughout. It is not parallel, since it counts the process's descriptors.
func TestEgress(t *testing.T) {
	o := newOutside(t)
	o.serveTCP(t, "count.example.com:7000", func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		fmt.Fprintln(conn, n)
	})
	resets := o.serveResets(t)
	dir := lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir, Egress: fixture.Gateway()})
	create := func(name, image string) *host.Session {
		spec := o.spec
		spec.Image = image
		s := createNamed(t, h, name, spec)
		must(t, s.SetSecret(testContext(t), "TOKEN", "s3cret\n"))
		return s
	}
	s := create("box", "tools")
	if stored, err := os.Stat(sessionPath(dir, "box", "secrets/TOKEN.json")); err != nil || stored.Mode() != 0o600 {
		t.Errorf("the secret is stored as %v (%v), want mode 0600", stored, err)
	}

	for _, part := range []struct {
		name string
		test func(*testing.T, *outside, *host.Session)
	}{
		{"curl", egressCurl}, {"git", egressGit}, {"node", egressNode}, {"strict", egressStrictVerifiers},
		{"events", egressEvents}, {"websocket", egressWebSocket}, {"tcp", egressTCP},
		{"quoted secret", egressQuotedSecret}, {"resets", resets}, {"many forwarded", egressBesideForwarded},
		{"refusals", egressRefusals}, {"update", egressUpdate}, {"rebuilt trust", egressRebuiltTrust},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, o, s) })
	}

	t.Run("new hosts", func(t *testing.T) { egressNewHosts(t, dir, s) })

	const showSecret = `curl -sS -H "Authorization: $TOKEN" https://` + apiName + "/auth"
	t.Run("another session's token", func(t *testing.T) {
		thief := create("thief", "")
		expect(t, thief, showSecret, "s3cret\n")
		cmd := script(t, thief, showSecret+" -w %{http_code}")
		cmd.Env = []string{"TOKEN=" + output(t, script(t, s, "cat /run/waxvm/secrets/TOKEN"))}
		if got := output(t, cmd); !strings.Contains(got, "from an earlier boot or another session") || !strings.HasSuffix(got, "\n401") {
			t.Errorf("got %q, want a 401 that says why", got)
		}
		awaitAudit(t, thief, "/auth 401", "another session")
	})

	t.Run("next host", func(t *testing.T) {
		const identity = "echo $TOKEN; cat /proc/sys/kernel/random/boot_id $NODE_EXTRA_CA_CERTS"
		before := output(t, script(t, s, identity))
		must(t, h.Close())
		s := sessionNamed(t, lastingHost(t, host.Config{Dir: dir, Egress: fixture.Gateway()}), "box")
		expect(t, s, identity+"; "+showSecret, before+"s3cret\n")
	})
}

func egressRefusals(t *testing.T, o *outside, s *host.Session) {
	o.HandleFunc("/never", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a request for %s arrived", r.Host) })
	updateSpec(t, s, func(spec *host.Spec) {
		spec.Allow = append(spec.Allow, "private.example.com", "impostor.test")
		spec.ConnectTo["impostor.test:443"] = spec.ConnectTo[apiName+":443"]
	})
	for _, c := range []struct {
		args, want, audit string
		refused           []string
	}{
		{"https://other.example.com/never", "000 exit 6", "--allow other.example.com", []string{"other.example.com"}},
		{"https://" + apiName + ":8443/never", "000 exit 7", "--allow " + apiName + ":8443", []string{apiName + ":8443"}},
		{"http://" + filesName + "/never", "000 exit ", "--allow " + filesName + ":80", []string{filesName + ":80"}},
		{"-k https://192.0.2.1/never", "000 exit ", "192.0.2.1:443: only names can be allowed", nil},
		{"-H 'Host: " + filesName + "' https://" + apiName + "/never", "421 exit 0", `the request is for "` + filesName, nil},
		{"-k --connect-to ::" + apiName + ": https://" + filesName + "/never", "421 exit 0", "the TLS server name", nil},
		{"https://private.example.com/never", "403 exit 0", "private.example.com resolves to a private address", nil},
		{"https://impostor.test/never", "502 exit 0", "bad certificate", nil},
	} {
		r := try(t, script(t, s, "curl -so /dev/null -w %{http_code} "+c.args+`; echo " exit $?"`))
		if !strings.HasPrefix(r.stdout, c.want) || !slices.Equal(r.EgressDenied, c.refused) {
			t.Errorf("curl %s gave %q and the refusals %q, want %q and %q", c.args, r.stdout, r.EgressDenied, c.want, c.refused)
		}
		awaitAudit(t, s, c.audit)
	}
	expect(t, s, "curl -sk https://203.0.113.9/never; echo $?", "7\n") // there is no route
	expect(t, s, "sudo -u agent sudo printenv NODE_EXTRA_CA_CERTS", "/run/waxvm/ca.crt\n")
}

func egressUpdate(t *testing.T, o *outside, s *host.Session) {
	const name = "new.example.com"
	dropped := make(chan struct{})
	o.HandleFunc("/endless", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "begun")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		close(dropped)
	})
	updateSpec(t, s, func(spec *host.Spec) {
		spec.Allow, spec.ConnectTo[name+":443"] = append(spec.Allow, "*.example.com"), spec.ConnectTo[apiName+":443"]
	})
	cmd := s.Command(testContext(t), "curl", "-sN", "https://"+name+"/endless")
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	wantNext(t, stdout, "begun\n")

	updateSpec(t, s, func(spec *host.Spec) { spec.Allow = o.spec.Allow })
	if cmd.Wait() == nil {
		t.Error("a download ended well after its rule had gone")
	}
	<-dropped
	expect(t, s, "curl -s https://"+name+"/hello; echo $?", "6\n")

	updateSpec(t, s, func(spec *host.Spec) { spec.UpstreamCA = nil })
	expect(t, s, "curl -so /dev/null -w %{http_code} https://"+apiName+"/hello", "502")
	updateSpec(t, s, func(spec *host.Spec) { spec.UpstreamCA = o.spec.UpstreamCA })
}

func egressRebuiltTrust(t *testing.T, _ *outside, s *host.Session) {
	// With all but one of Debian's CAs left out, this takes seconds under emulation and not minutes.
	output(t, script(t, s, `sed -i '0,/^mozilla/!d' /etc/ca-certificates.conf && rm /etc/ssl/certs/* && update-ca-certificates`))
	expect(t, s, `env -i curl -sS https://`+apiName+`/hello; env -i python3 -c '
import urllib.request
print(urllib.request.urlopen("https://`+apiName+`/hello").status)'`, "hello\n200\n")
}
