package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cond"
)

// Connect returns a client of the daemon for the user's state directory. If there is no daemon, it starts
// this program as one. Until ctx ends, it keeps that daemon from exiting, and starts another if it dies.
func Connect(ctx context.Context, logger *slog.Logger) (*host.Host, error) {
	d, err := locate("")
	if err != nil {
		return nil, err
	}
	lease, err := d.leaseOrStart(ctx)
	if err != nil {
		return nil, err
	}
	go d.keepLeased(ctx, lease, logger)
	return host.Connect(d.socketPath())
}

// Find is like [Connect], but never starts a daemon. It fails if none is running.
func Find(ctx context.Context) (*host.Host, error) {
	d, err := locate("")
	if err != nil {
		return nil, err
	}
	lease, err := d.lease(ctx)
	if err != nil {
		return nil, err
	}
	go holdLease(ctx, lease)
	return host.Connect(d.socketPath())
}

// keepLeased holds a lease until ctx ends, and gets a new one whenever the daemon exits.
func (d directory) keepLeased(ctx context.Context, lease net.Conn, logger *slog.Logger) {
	for lease != nil {
		holdLease(ctx, lease)
		lease = d.renewLease(ctx, logger)
	}
}

// holdLease waits until the daemon exits or ctx ends, and then closes the lease.
func holdLease(ctx context.Context, lease net.Conn) {
	defer lease.Close()
	defer context.AfterFunc(ctx, func() { lease.Close() })()
	_, _ = io.Copy(io.Discard, lease)
}

// renewLease returns a new lease, or nil once ctx has ended. A daemon can fail to start for any reason,
// such as a full disk, and nothing announces that the cause is gone. So a failed start is retried every second.
func (d directory) renewLease(ctx context.Context, logger *slog.Logger) net.Conn {
	logged := false
	for ctx.Err() == nil {
		lease, err := d.leaseOrStart(ctx)
		if err == nil {
			return lease
		}
		if !logged && ctx.Err() == nil {
			logger.Error("the daemon has gone, and another won't start: " + err.Error())
			logged = true
		}
		cond.Sleep(ctx, time.Second)
	}
	return nil
}

// leaseOrStart returns a lease on the daemon, and starts a daemon if there is none.
func (d directory) leaseOrStart(ctx context.Context) (net.Conn, error) {
	ctx, cancel := d.withStartTimeout(ctx)
	defer cancel()
	for ctx.Err() == nil {
		lease, lock, err := d.leaseOrLock(ctx)
		if lock == nil {
			return lease, err
		}
		if err := d.start(ctx, lock); err != nil {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// start starts a daemon and hands it the lock. It then waits for the daemon to close its stderr, which the daemon
// does when it is ready. Anything that the daemon writes there is an error.
func (d directory) start(ctx context.Context, lock *os.File) error {
	defer lock.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	messages, stderr, err := os.Pipe()
	if err != nil {
		return err
	}
	defer messages.Close()
	defer context.AfterFunc(ctx, func() { messages.Close() })()

	cmd := exec.Command(self, "serve", "--"+OnDemandFlag)
	cmd.Dir, cmd.Env = "/", d.environment()
	cmd.Stderr, cmd.ExtraFiles = stderr, []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	closeInheritedOnExec()
	err = cmd.Start()
	stderr.Close()
	if err != nil {
		return fmt.Errorf("start the daemon: %w", err)
	}
	go func() { _ = cmd.Wait() }()
	if message, _ := io.ReadAll(io.LimitReader(messages, 64<<10)); len(message) > 0 {
		return errors.New("start the daemon: " + strings.TrimPrefix(strings.TrimSpace(string(message)), "waxvm: "))
	}
	return nil
}

// environment returns the daemon's environment. It is this process's, with waxvm's paths made absolute,
// because the daemon runs in the root directory.
func (d directory) environment() []string {
	env := append(os.Environ(), "WAXVM_DIR="+string(d))
	for name, isPath := range map[string]bool{
		"WAXVM_ASSETS":      os.Getenv("WAXVM_ASSETS") != "",
		"WAXVM_CACHE":       os.Getenv("WAXVM_CACHE") != "",
		"WAXVM_QEMU":        strings.Contains(os.Getenv("WAXVM_QEMU"), "/"), // a name without a slash is looked up on PATH
		"WAXVM_FIRECRACKER": strings.Contains(os.Getenv("WAXVM_FIRECRACKER"), "/"),
	} {
		if path, err := filepath.Abs(os.Getenv(name)); isPath && err == nil {
			env = append(env, name+"="+path)
		}
	}
	return env
}

// closeInheritedOnExec keeps the descriptors that this process inherited from reaching its children.
// A daemon that held the write end of a pipe, for example, would keep the pipe's reader waiting.
func closeInheritedOnExec() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}
