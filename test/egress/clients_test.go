//go:build linux

package egress

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func checkCurl(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	upstream.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, r.Proto, n, err)
	})
	wantOutputAsEachUser(t, s, "curl -sS --http2 -w %{http_version} https://"+rig.APIHost+"/hello", "hello\n2")
	rig.WantOutput(t, s, `head -c 4M /dev/zero >/tmp/big; for v in 1.1 2; do curl -sS --http$v -T /tmp/big https://`+rig.APIHost+`/upload; done`,
		"HTTP/1.1 4194304 <nil>\nHTTP/2.0 4194304 <nil>\n")
	awaitAudit(t, s, "PUT https://"+rig.APIHost+"/upload 200 sent=4194304 ")

	unswapped := rig.Output(t, rig.Script(t, s, `echo Basic $(printf "u:$TOKEN" | base64)`))
	rig.WantOutput(t, s, `curl -sS -u "u:$TOKEN" https://`+rig.APIHost+"/auth?hidden https://"+rig.FilesHost+"/auth http://"+rig.APIHost+"/auth",
		"Basic dTpzM2NyZXQ=\n"+unswapped+unswapped)
	awaitAudit(t, s, "GET https://"+rig.APIHost+"/auth 200 sent=0 received=19 secrets=TOKEN")
}

func checkGit(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	git, err := exec.LookPath("git")
	rig.Must(t, err)
	root := t.TempDir()
	onHost := func(args ...string) string {
		cmd := exec.CommandContext(rig.Context(t), git, append([]string{"--git-dir", filepath.Join(root, "repo.git")}, args...)...)
		cmd.Env, cmd.Stderr = []string{"GIT_CONFIG_NOSYSTEM=1"}, t.Output()
		out, err := cmd.Output()
		rig.Must(t, err)
		return string(out)
	}
	onHost("init", "-q", "--bare", "-b", "main")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=u"}}
	var streamed atomic.Bool
	upstream.HandleFunc("/repo.git/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "s3cret" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.ContentLength < 0 {
			streamed.Store(true)
		}
		backend.ServeHTTP(w, r)
	})
	const url = "https://u:$TOKEN@" + rig.APIHost + "/repo.git"
	// Git sends a pack that is larger than its buffer as a stream of unknown length. This pack fits in the gateway's
	// HTTP/2 window, because curl 7.88 spins while that window is full and starves the relay of CPU.
	commit := rig.Output(t, rig.Script(t, s, `set -e; git init -qb main /tmp/work; cd /tmp/work; head -c 300K /dev/urandom >file; git add file
		git -c user.name=u -c user.email=u@example.com commit -qm first; git -c http.postBuffer=100k push -q `+url+` main; git rev-parse HEAD`))
	if got := onHost("rev-parse", "main"); got != commit || !streamed.Load() {
		t.Errorf("the server has the commit %q (streamed: %t), want %q as a stream", got, streamed.Load(), commit)
	}
	wantOutputAsEachUser(t, s, "git clone -q "+url+" && cmp repo/file /tmp/work/file && git ls-remote "+url+" main | cut -f1", commit)
}

// A failingWatch sends three messages, and then fails.
type failingWatch struct {
	health.UnimplementedHealthServer
}

func (failingWatch) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	for range 3 {
		if err := stream.Send(&health.HealthCheckResponse{}); err != nil {
			return err
		}
	}
	return status.Error(codes.NotFound, "no more")
}

func checkNode(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	server := grpc.NewServer()
	defer server.Stop()
	health.RegisterHealthServer(server, failingWatch{})
	upstream.Handle(health.Health_Watch_FullMethodName, server)
	// An empty gRPC message is five bytes.
	wantOutputAsEachUser(t, s, `node --no-warnings -e '
		const url = "https://`+rig.APIHost+`"
		fetch(url + "/hello").then(r => r.text()).then(text => {
			const client = require("http2").connect(url)
			let bytes = 0, code
			client.request({":method": "POST", ":path": "`+health.Health_Watch_FullMethodName+`", "content-type": "application/grpc", te: "trailers"})
				.on("data", data => bytes += data.length)
				.on("trailers", trailers => code = trailers["grpc-status"])
				.on("end", () => { console.log(text + bytes / 5, code); process.exit() })
				.end(Buffer.alloc(5))
		})'`, "hello\n3 5\n")
}

func checkStrictVerifiers(t *testing.T, _ *rig.Upstream, s *host.Session) {
	rig.WantOutput(t, s, `cd /tmp && python3 -c '
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("https://`+rig.APIHost+`/hello", context=context).status)
open("leaf.pem", "w").write(ssl.get_server_certificate(("`+rig.APIHost+`", 443)))
' && openssl verify -x509_strict -purpose sslserver -CAfile $NODE_EXTRA_CA_CERTS leaf.pem`, "200\nleaf.pem: OK\n")
}

func checkEventStream(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	next := make(chan struct{}, 1)
	upstream.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: 1\n\n")
		w.(http.Flusher).Flush()
		select {
		case <-next:
			fmt.Fprint(w, "data: 2\n\n")
		case <-r.Context().Done():
		}
	})
	for _, version := range []string{"--http1.1", "--http2"} {
		cmd := s.Command(rig.Context(t), "curl", "-sN", version, "https://"+rig.APIHost+"/events")
		stdout, err := cmd.StdoutPipe()
		rig.Must(t, err)
		rig.Must(t, cmd.Start())
		rig.WantNext(t, stdout, "data: 1\n\n")
		next <- struct{}{}
		rig.WantNext(t, stdout, "data: 2\n\n")
		rig.Must(t, cmd.Wait())
	}
}

func checkWebSocket(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	upstream.HandleFunc("/echo", func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x05hello")
		_, _ = io.Copy(conn, buffered)
	})
	rig.WantOutput(t, s, `python3 -c '
import socket, ssl
name = "`+rig.APIHost+`"
conn = ssl.create_default_context().wrap_socket(socket.create_connection((name, 443)), server_hostname=name)
conn.sendall(f"GET /echo HTTP/1.1\r\nHost: {name}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode())
frames = conn.makefile("rb")
while frames.readline().strip(): pass
print(frames.read(7)[2:].decode())
conn.sendall(b"\x81\x84\0\0\0\0ping")
print(frames.read(10)[6:].decode())'`, "hello\nping\n")
	awaitAudit(t, s, "/echo 101 sent=10 received=17")
}

func checkTCP(t *testing.T, _ *rig.Upstream, s *host.Session) {
	before := len(rig.OpenDescriptors())
	rig.WantOutput(t, s, `seq 1 200000 | python3 -c '
import socket, sys
address = socket.gethostbyname("count.example.com"), 7000
def count(data):
    with socket.socket() as conn:
        conn.connect(address)
        conn.sendall(data)
        conn.shutdown(socket.SHUT_WR)
        return int(conn.makefile("rb").read())
print(sum(count(b"x") for _ in range(1000)), count(sys.stdin.buffer.read()))'`, "1000 1288895\n")
	awaitAudit(t, s, "tcp://count.example.com:7000 sent=1288895 received=8")
	rig.PollUntil(t, "the host has closed its descriptors", func() bool { return len(rig.OpenDescriptors()) <= before })
}
