//go:build linux

package test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A sessionCLI is a cli that keeps sessions, in a directory whose path is too long for a socket's address.
type sessionCLI struct {
	cli
	dir string
}

// newSessionCLI sees to it that the test ends with no VM, and that the daemon then ends by itself.
func newSessionCLI(t *testing.T, env ...string) sessionCLI {
	c := sessionCLI{cli: newCLI(t, env...)}
	c.dir = filepath.Join(c.home, strings.Repeat("long", 30))
	must(t, seedImages(c.dir))
	c.env = append(c.env, "WAXVM_DIR="+c.dir)
	t.Cleanup(func() {
		if directories, _ := os.ReadDir(filepath.Join(c.dir, "sessions")); len(directories) > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			rm := exec.CommandContext(ctx, filepath.Join(binDir, "waxvm"), "rm")
			for _, directory := range directories {
				rm.Args = append(rm.Args, directory.Name())
			}
			rm.Env = c.env
			c.start(rm).wait().expect(t, cliResult{})
		}
		if _, pidfd := c.daemon(); pidfd >= 0 {
			defer unix.Close(pidfd)
			c.awaitExits([]int{pidfd})
		}
		if left := c.vmProcesses(); len(left) > 0 {
			t.Errorf("%d processes are left", len(left))
			for _, pidfd := range left {
				_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
			}
		}
	})
	return c
}

// in returns the same user, for a subtest.
func (c sessionCLI) in(t *testing.T) sessionCLI {
	c.t = t
	return c
}

// ok runs a waxvm that must succeed without a word of its own, and returns its stdout.
func (c sessionCLI) ok(args ...string) string {
	c.t.Helper()
	got := c.run(args...)
	if got.status != 0 || got.stderr != "" {
		c.t.Fatalf("waxvm %q exited %d: %.2000s", args, got.status, got.stderr)
	}
	return got.stdout
}

func (c sessionCLI) prints(want string, args ...string) {
	c.t.Helper()
	if got := c.ok(args...); got != want {
		c.t.Errorf("waxvm %q printed %.2000q, want %.2000q", args, got, want)
	}
}

// cliJSON returns what a waxvm prints, which must be given --json.
func cliJSON[T any](c sessionCLI, args ...string) (value T) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.ok(args...)), &value); err != nil {
		c.t.Fatal(err)
	}
	return value
}

type cliSession struct {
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

// shortSocket returns a path to the daemon's socket that is short enough to dial.
func (c sessionCLI) shortSocket() string {
	link := filepath.Join(scratch, rand.Text())
	must(c.t, os.Symlink(filepath.Join(c.dir, "waxvm.sock"), link))
	return link
}

// daemon returns the process that listens on this user's socket, and a pidfd for it, or -1.
func (c sessionCLI) daemon() (pid, pidfd int) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: c.shortSocket()})
	if err != nil {
		return -1, -1
	}
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		c.t.Fatal(err)
	}
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		c.t.Fatal(err)
	}
	pidfd, _ = unix.PidfdOpen(int(peer.Pid), 0)
	return int(peer.Pid), pidfd
}

// stopDaemon signals the daemon, and waits until it has gone.
func (c sessionCLI) stopDaemon(signal unix.Signal) {
	c.t.Helper()
	_, pidfd := c.daemon()
	if err := unix.PidfdSendSignal(pidfd, signal, nil, 0); err != nil {
		c.t.Fatal(err)
	}
	defer unix.Close(pidfd)
	c.awaitExits([]int{pidfd})
}
