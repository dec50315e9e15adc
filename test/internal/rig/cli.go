//go:build linux

package rig

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A CLI is a user who runs bin/waxvm, in a home directory of their own.
type CLI struct {
	T    *testing.T
	Home string
	Env  []string
	Dir  string // the state directory, if NewDaemonCLI made one
}

// NewCLI returns a user with an empty home. env adds to the user's environment.
func NewCLI(t *testing.T, env ...string) CLI {
	home, err := filepath.EvalSymlinks(t.TempDir())
	Must(t, err)
	for _, name := range []string{"PATH", "WAXVM_VMM", "WAXVM_ACCEL", "WAXVM_JAIL", "WAXVM_FIRECRACKER", "WAXVM_QEMU"} {
		env = append([]string{name + "=" + os.Getenv(name)}, env...)
	}
	return CLI{T: t, Home: home, Env: append(env, "HOME="+home, "TMPDIR="+home)}
}

// NewSeededCLI is like NewCLI, but seeds the default state directory, so that `waxvm run` need not copy the base image.
func NewSeededCLI(t *testing.T, env ...string) CLI {
	c := NewCLI(t, env...)
	Must(t, SeedImages(filepath.Join(c.Home, ".local/state/waxvm")))
	return c
}

// For returns the same user, for a subtest.
func (c CLI) For(t *testing.T) CLI {
	c.T = t
	return c
}

// Command returns a waxvm command with the user's environment.
func (c CLI) Command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(Context(c.T), filepath.Join(BinDir, "waxvm"), args...)
	cmd.Env, cmd.Dir = c.Env, "/"
	return cmd
}

// Bash returns the user's shell, at home and with waxvm on its PATH.
func (c CLI) Bash(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", args...)
	cmd.Dir, cmd.Env = c.Home, slices.Concat(c.Env, []string{"TERM=dumb", "PATH=" + BinDir + ":" + os.Getenv("PATH")})
	return cmd
}

// Run runs waxvm to its end.
func (c CLI) Run(args ...string) CLIResult {
	c.T.Helper()
	return c.Start(c.Command(args...)).Finish()
}

// OK runs waxvm, which must succeed with nothing on stderr, and returns its stdout.
func (c CLI) OK(args ...string) string {
	c.T.Helper()
	got := c.Run(args...)
	if got.Status != 0 || got.Stderr != "" {
		c.T.Fatalf("waxvm %q exited %d: %.2000s", args, got.Status, got.Stderr)
	}
	return got.Stdout
}

// WantOutput runs waxvm as OK does, and checks its stdout.
func (c CLI) WantOutput(want string, args ...string) {
	c.T.Helper()
	if got := c.OK(args...); got != want {
		c.T.Errorf("waxvm %q printed %.2000q, want %.2000q", args, got, want)
	}
}

// CLIJSON runs waxvm as OK does, and decodes its stdout. The arguments must include --json.
func CLIJSON[T any](c CLI, args ...string) (value T) {
	c.T.Helper()
	Must(c.T, json.Unmarshal([]byte(c.OK(args...)), &value))
	return value
}

// A CLISession is the part of `waxvm info --json` that tests read.
type CLISession struct {
	Name, State, Problem string
	CPUs                 int
	Memory               int64    `json:"memory_bytes"`
	Idle                 *float64 `json:"idle_seconds"`
	Labels               map[string]string
	VM                   *struct {
		PID   int
		Accel string
	}
}

// A CLIResult is the exit status and output of one command.
type CLIResult struct {
	Status         int
	Stdout, Stderr string
}

// Want checks the status and both streams.
func (got CLIResult) Want(t *testing.T, want CLIResult) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v\nwant %#v", got, want)
	}
}

// WantFailure checks the status, that stdout is empty, and that stderr is a message from waxvm that contains says.
func (got CLIResult) WantFailure(t *testing.T, status int, says string) {
	t.Helper()
	if got.Status != status || got.Stdout != "" || !strings.HasPrefix(got.Stderr, "waxvm: ") || !strings.Contains(got.Stderr, says) {
		t.Errorf("got %#v\nwant status %d and a message with %q", got, status, says)
	}
}

// A CLIProcess is a command that is still running.
type CLIProcess struct {
	*exec.Cmd
	T       *testing.T
	In      io.WriteCloser
	OutPipe io.ReadCloser // the pipe that Out reads
	Out     *bufio.Reader
	stderr  bytes.Buffer
}

// Start starts a command with pipes for its streams.
func (c CLI) Start(cmd *exec.Cmd) *CLIProcess {
	c.T.Helper()
	p := &CLIProcess{Cmd: cmd, T: c.T}
	var inErr, outErr error
	p.In, inErr = cmd.StdinPipe()
	p.OutPipe, outErr = cmd.StdoutPipe()
	p.Out, cmd.Stderr = bufio.NewReader(p.OutPipe), &p.stderr
	Must(c.T, errors.Join(inErr, outErr, cmd.Start()))
	return p
}

// AwaitLine reads the next line of stdout, and checks that it is want.
func (p *CLIProcess) AwaitLine(want string) {
	p.T.Helper()
	if line, _ := p.Out.ReadString('\n'); line != want+"\n" {
		_ = p.Process.Kill()
		p.T.Fatalf("got the line %q, want %q; then %+v", line, want, p.Finish())
	}
}

// Finish reads the rest of the output, and waits for the process. The status is -1 if a signal killed it.
func (p *CLIProcess) Finish() CLIResult {
	stdout, _ := io.ReadAll(p.Out)
	_ = p.Wait()
	return CLIResult{p.ProcessState.ExitCode(), string(stdout), p.stderr.String()}
}

// VMProcesses returns a pidfd for each VM process under this user's home.
func (c CLI) VMProcesses() (pidfds []int) {
	for _, pid := range pidsIn(c.Home) {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			pidfds = append(pidfds, fd)
			c.T.Cleanup(func() { unix.Close(fd) })
		}
	}
	return pidfds
}

// AwaitExits waits until each of the processes has exited.
func (c CLI) AwaitExits(pidfds []int) {
	c.T.Helper()
	for _, fd := range pidfds {
		n, err := 0, error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(Timeout.Milliseconds()))
		}
		if n != 1 {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
			c.T.Errorf("a process of the VM lives on (%v)", err)
		}
	}
}

// WantNothingLeft checks that the user's home has no VM process, and no file other than images and saved blank VMs.
func (c CLI) WantNothingLeft() {
	c.T.Helper()
	if left := c.VMProcesses(); len(left) > 0 {
		c.T.Errorf("%d processes are left", len(left))
	}
	err := filepath.WalkDir(c.Home, func(path string, entry os.DirEntry, err error) error {
		switch parent := filepath.Base(filepath.Dir(path)); {
		case err != nil:
			return err
		case IsShared(path):
		case parent == "throwaway" || !entry.IsDir():
			c.T.Errorf("%s is left", path)
		}
		return nil
	})
	if err != nil {
		c.T.Error(err)
	}
}

// StartStoppable starts waxvm as an interactive shell would: in its own process group, with no signal ignored.
func StartStoppable(c CLI, args ...string) *CLIProcess {
	defer CatchSignals()()
	cmd := c.Command(args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return c.Start(cmd)
}

// CatchSignals lets SIGINT and SIGHUP end the children that start before stop, even if the tests run under nohup.
// A child inherits the signals that we ignore, but not those that we catch.
func CatchSignals() (stop func()) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGINT, syscall.SIGHUP)
	return func() { signal.Stop(caught) }
}
