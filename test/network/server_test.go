//go:build linux

package network

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// A server is `waxvm serve --listen`, with the operator who runs it.
type server struct {
	rig.CLI
	url, caFile string
	process     *exec.Cmd
	log         chan string // gets the rest of the log once the process has ended
}

// startServer serves a new state directory with TLS, on a free port. The words in wrapper come before the command.
// When the test ends, it removes the sessions of the project "team", and stops the server.
func startServer(t *testing.T, wrapper ...string) *server {
	s := &server{CLI: rig.NewDaemonCLI(t)}
	s.caFile = filepath.Join(s.Dir, "tls/ca.pem")
	s.start("https://127.0.0.1:0", wrapper...)
	t.Cleanup(func() {
		rm := exec.Command("bash", "-c", `"$0" ls --json | grep -oP '(?<=\{"name":")[^"]+' | xargs -r "$0" rm`, filepath.Join(rig.BinDir, "waxvm"))
		rm.Env = slices.Concat(s.Env, []string{"WAXVM_PROJECT=team"})
		s.Start(rm).Finish().Want(t, rig.CLIResult{})
		s.stop()
	})
	s.OK("project", "create", "team")
	return s
}

func (s *server) start(url string, wrapper ...string) {
	args := slices.Concat(wrapper, []string{filepath.Join(rig.BinDir, "waxvm"), "serve", "--listen", url})
	s.process = exec.Command(args[0], args[1:]...)
	s.process.Env = s.Env
	stderr, err := s.process.StderrPipe()
	rig.Must(s.T, errors.Join(err, s.process.Start()))
	lines := bufio.NewReader(stderr)
	rig.ReadUntil(s.T, lines, "msg=listening")
	s.url = regexp.MustCompile(`https://\S+`).FindString(rig.ReadUntil(s.T, lines, "\n"))
	s.log = make(chan string, 1)
	go func() {
		rest, _ := io.ReadAll(lines)
		s.log <- string(rest)
	}()
}

// stop ends the server, and returns its log.
func (s *server) stop() string {
	rig.Must(s.T, s.process.Process.Signal(syscall.SIGTERM))
	log := <-s.log
	rig.Must(s.T, s.process.Wait())
	return log
}

func (s *server) newKey(flags ...string) string {
	return strings.TrimSpace(s.OK(append([]string{"key", "create", "--project", "team"}, flags...)...))
}

// client returns a user who has only a key. The variables in env replace that user's.
// When the test ends, it checks that the user has no state directory, as a fall back to a local daemon would make.
func (s *server) client(t *testing.T, key string, env ...string) rig.CLI {
	c := rig.NewCLI(t, append([]string{"WAXVM_HOST=" + s.url, "WAXVM_KEY=" + key, "WAXVM_CA=" + s.caFile}, env...)...)
	t.Cleanup(func() {
		if _, err := os.Stat(filepath.Join(c.Home, ".local")); err == nil {
			t.Error("the client has made a state directory")
		}
	})
	return c
}
