//go:build linux

package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

// NewDaemonCLI returns a user who keeps sessions, in a state directory whose path is too long for a socket's address.
// When the test ends, it removes the sessions, and checks that the daemon then exits by itself.
func NewDaemonCLI(t *testing.T, env ...string) CLI {
	c := NewCLI(t, env...)
	c.Dir = filepath.Join(c.Home, strings.Repeat("long", 30))
	Must(t, SeedImages(c.Dir))
	c.Env = append(c.Env, "WAXVM_DIR="+c.Dir)
	t.Cleanup(func() {
		// A name with a leading dot is no session, but a directory that the daemon is still deleting.
		if names, _ := fs.Glob(os.DirFS(filepath.Join(c.Dir, "sessions")), "[^.]*"); len(names) > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), Timeout)
			defer cancel()
			rm := exec.CommandContext(ctx, filepath.Join(BinDir, "waxvm"), "rm")
			rm.Args = append(rm.Args, names...)
			rm.Env = c.Env
			c.Start(rm).Finish().Want(t, CLIResult{})
		}
		if _, pidfd := c.Daemon(); pidfd >= 0 {
			defer unix.Close(pidfd)
			c.AwaitExits([]int{pidfd})
		}
		if left := c.VMProcesses(); len(left) > 0 {
			t.Errorf("%d processes are left", len(left))
			for _, pidfd := range left {
				_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
			}
		}
	})
	return c
}

// ShortSocket returns a path to the daemon's socket that is short enough to dial.
func (c CLI) ShortSocket() string {
	link := filepath.Join(TempDir, rand.Text())
	Must(c.T, os.Symlink(filepath.Join(c.Dir, "waxvm.sock"), link))
	return link
}

// Daemon returns the PID of the user's daemon and a pidfd for it. Both are -1 if no daemon is listening.
func (c CLI) Daemon() (pid, pidfd int) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: c.ShortSocket()})
	if err != nil {
		return -1, -1
	}
	defer conn.Close()
	file, err := conn.File()
	Must(c.T, err)
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	Must(c.T, err)
	pidfd, _ = unix.PidfdOpen(int(peer.Pid), 0)
	return int(peer.Pid), pidfd
}

// StopDaemon signals the daemon, and waits until it has gone.
func (c CLI) StopDaemon(signal unix.Signal) {
	c.T.Helper()
	_, pidfd := c.Daemon()
	Must(c.T, unix.PidfdSendSignal(pidfd, signal, nil, 0))
	defer unix.Close(pidfd)
	c.AwaitExits([]int{pidfd})
}

// Connect returns the host of the user's daemon, which must be running.
func (c CLI) Connect() *host.Host {
	h, err := host.Connect(filepath.Join(c.Dir, "waxvm.sock"))
	Must(c.T, err)
	c.T.Cleanup(func() { Must(c.T, h.Close()) })
	return h
}

// StartServe starts `waxvm serve`, and returns once it is serving.
func (c CLI) StartServe(flags ...string) (stop func(syscall.Signal)) {
	c.T.Helper()
	cmd := c.Command(append([]string{"serve"}, flags...)...)
	log, err := cmd.StderrPipe()
	Must(c.T, err)
	Must(c.T, cmd.Start())
	ReadUntil(c.T, log, "msg=serving")
	return func(signal syscall.Signal) {
		if err := errors.Join(cmd.Process.Signal(signal), cmd.Wait()); err != nil {
			c.T.Errorf("serve ended with %v", err)
		}
	}
}
