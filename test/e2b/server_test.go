//go:build linux

package e2b

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// project owns the sandboxes of the tests.
const project = "team"

// clientTimeout bounds the run of one file of tests.
const clientTimeout = 4 * rig.Timeout

// A routing is one of the two ways in which the SDKs name a sandbox in a request. The daemon's URL decides which.
// A port can be fixed, since each daemon has a network of its own.
type routing struct {
	name, url string
	exports   int // how many variables the daemon prints for its clients
}

var (
	byHeader = routing{"header", "http://127.0.0.1:7080", 3}
	byName   = routing{"name", "https://127.0.0.1:7443", 1}
)

// A server is `waxvm serve --listen` in a network namespace that has only loopback, with the operator who runs it.
type server struct {
	rig.CLI
	routing routing
	offline []string // the words that run a command in the namespace
	log     string   // the file that has the daemon's log
	daemon  *exec.Cmd
	exports string // what the daemon has printed for its clients' shells
}

// startServer serves a new state directory. When the test ends, it checks that the project has no sandbox left.
func startServer(t *testing.T, r routing) *server {
	offline := rig.Offline(t)
	// The namespace's root can't run the jailer.
	s := &server{CLI: rig.NewDaemonCLI(t, append(rig.StockEnv(t), "WAXVM_JAIL=off")...), routing: r, offline: offline}
	s.log = filepath.Join(s.Home, "daemon.log")
	t.Cleanup(func() {
		if t.Failed() {
			lines := strings.SplitAfter(rig.ReadText(t, s.log), "\n")
			t.Logf("the daemon's log ends:\n%s", strings.Join(lines[max(0, len(lines)-40):], ""))
		}
	})
	t.Cleanup(func() { s.stop(syscall.SIGTERM) })
	s.start()
	s.OK("project", "create", project, "--max-memory", "none", "--allow", rig.APIHost, "--allow", rig.FilesHost)
	t.Cleanup(s.wantNoSandboxes)
	return s
}

// command returns a command that runs in the namespace, with the operator's environment.
func (s *server) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.offline[0], slices.Concat(s.offline[1:], args)...)
	cmd.Env = slices.Clone(s.Env)
	return cmd
}

// start starts the daemon, and returns once it has printed the variables for its clients.
func (s *server) start() {
	log, err := os.OpenFile(s.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	rig.Must(s.T, err)
	defer log.Close()
	s.daemon = s.command(context.Background(), filepath.Join(rig.BinDir, "waxvm"), "serve", "--listen", s.routing.url)
	s.daemon.Stderr = log
	stdout, err := s.daemon.StdoutPipe()
	rig.Must(s.T, errors.Join(err, s.daemon.Start()))
	rig.Must(s.T, stdout.(*os.File).SetReadDeadline(time.Now().Add(rig.Timeout)))
	lines := bufio.NewReader(stdout)
	s.exports = ""
	for range s.routing.exports {
		s.exports += rig.ReadUntil(s.T, lines, "export ") + rig.ReadUntil(s.T, lines, "\n")
	}
}

// stop signals the daemon, and waits until it has gone.
func (s *server) stop(signal syscall.Signal) {
	if s.daemon == nil || s.daemon.Process == nil {
		return // it never started
	}
	if err := errors.Join(s.daemon.Process.Signal(signal), s.daemon.Wait()); err != nil && signal != syscall.SIGKILL {
		s.T.Errorf("serve ended with %v", err)
	}
}

// wantNoSandboxes fails the test for each session that the project has, and removes it.
func (s *server) wantNoSandboxes() {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Timeout)
	defer cancel()
	h, err := s.Connect().InProject(ctx, project)
	rig.Must(s.T, err)
	left, err := h.List(ctx)
	for _, session := range left {
		s.T.Errorf("the sandbox %s is left", session.Name)
		err = errors.Join(err, h.Remove(ctx, session.Name))
	}
	if err != nil {
		s.T.Error(err)
	}
}

// addTemplate gives the project an image.
func (s *server) addTemplate(name, file string) {
	rig.Must(s.T, rig.SeedImage(filepath.Join(s.Dir, "projects", project), name, file))
}

// client returns a command that runs in the namespace with a new key, and with what the daemon told its clients.
// It can also act as the project's operator, with the waxvm on its PATH.
func (s *server) client(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.T.Context(), clientTimeout)
	s.T.Cleanup(cancel)
	cmd := s.command(ctx, append([]string{"sh", "-ec", s.exports + `exec "$@"`, "sh"}, args...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // the runner then says where it was
	cmd.WaitDelay = time.Minute
	cmd.Env = append(cmd.Env,
		"E2B_API_KEY="+strings.TrimSpace(s.OK("key", "create", "--project", project, "--e2b")),
		"PATH="+rig.BinDir+":"+os.Getenv("PATH"), "WAXVM_PROJECT="+project,
		"DO_NOT_TRACK=1", "OTEL_SDK_DISABLED=true", "LANGSMITH_TRACING=false",
	)
	if s.routing == byName {
		ca := filepath.Join(s.Dir, "tls/ca.pem")
		cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+ca, "NODE_EXTRA_CA_CERTS="+ca)
	}
	return cmd
}
