//go:build linux

package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// LockHolder returns a call that starts a daemon, prints "held" and then runs the script then.
// The daemon leaves the call's session and process group. It holds a lock for as long as it lives.
func LockHolder(ctx context.Context, t *testing.T, s *host.Session, then string) *host.Cmd {
	t.Helper()
	cmd := s.Command(ctx, "sh", "-c", `setsid -f flock lock sh -c 'echo held; exec sleep 600' | head -n1; `+then)
	cmd.Dir = GuestTempDir(t, s)
	return cmd
}

// AwaitUnlock returns once a LockHolder's daemon is dead.
func AwaitUnlock(t *testing.T, s *host.Session, holder *host.Cmd) {
	t.Helper()
	Output(t, s.Command(Context(t), "flock", holder.Dir+"/lock", "true"))
}

// StartGuestServer runs Python code in the guest until the test ends, and returns the address that it serves.
// The code finds a listening socket in the variable server.
func StartGuestServer(t *testing.T, s *host.Session, ip, python string) string {
	ctx, stop := context.WithCancel(Context(t))
	cmd := s.Command(ctx, "python3", "-uc", `import socket, sys
server = socket.create_server((sys.argv[1], 0), family=socket.getaddrinfo(sys.argv[1], 0)[0][0])
print(server.getsockname()[1])
`+python, ip)
	stdout, _ := cmd.StdoutPipe()
	Must(t, cmd.Start())
	t.Cleanup(func() {
		stop()
		_ = cmd.Wait()
	})
	return "localhost:" + strings.TrimSpace(ReadUntil(t, stdout, "\n"))
}

// counterProgram is a web server that answers each request with its number. The count is only in memory.
const counterProgram = `
import itertools, socket
server = socket.create_server(("127.0.0.1", 8000))
print("ready", flush=True)
for n in itertools.count(1):
    client, _ = server.accept()
    client.recv(4096)
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n%d" % n)
    client.close()
`

// StartCounter starts counterProgram in the guest. Its count shows whether the guest's processes have survived.
func StartCounter(t *testing.T, s *host.Session) {
	t.Helper()
	cmd := Script(t, s, `setsid -f python3 -Sc "$PROGRAM" | head -n1`)
	cmd.Env = []string{"PROGRAM=" + counterProgram}
	if got := Output(t, cmd); got != "ready\n" {
		t.Fatalf("the counter printed %q", got)
	}
}

// WantCount sends the counter a request, and checks the number that it answers.
func WantCount(t *testing.T, s *host.Session, want int) {
	t.Helper()
	defer HoldCuts()() // a cut breaks a connection to the guest
	client := http.Client{Transport: &http.Transport{DialContext: s.DialContext, DisableKeepAlives: true}, Timeout: Timeout}
	response, err := client.Get("http://localhost:8000/")
	Must(t, err)
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); string(got) != fmt.Sprint(want) {
		t.Fatalf("%s counts %q (%v), want %d", s.Name(), got, err, want)
	}
}

// EchoHarness is a harness that prints its mode and each message. Certain words in a message make it misbehave.
const EchoHarness = `while IFS= read -r line; do
	id=${line#*'"id":"'} && id=${id%%'"'*}
	printf '%s\n' "$1 $2 $line"
	case $line in
	*crash*) printf '{"cut' && exit 3 ;;
	*block*) sleep 600 ;;
	*flood*) head -c 3000000 /dev/zero && echo ;;
	*huge*) head -c 9000000 /dev/zero && echo ;;
	*warn*) echo warning >&2 ;;
	*trap*) trap 'echo caught' INT && sh -c 'echo ready; exec sleep 600' ;;
	esac
	echo '{"type":"done","id":"another"}'
	echo "{\"type\":\"done\",\"id\":\"$id\"}"
	case $line in *last*) exec sleep 1 ;; esac
done`
