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
)

// Connect returns the host of the user's state directory. Until ctx ends, it sees to it that a daemon
// serves that: it starts this program as one if there is none, and again if that one ends.
func Connect(ctx context.Context, logger *slog.Logger) (*host.Host, error) {
	f, err := locate("")
	if err != nil {
		return nil, err
	}
	lease, err := f.findOrStart(ctx)
	if err != nil {
		return nil, err
	}
	go f.keep(ctx, lease, logger)
	return host.Connect(f.socket())
}

// Find is Connect for a daemon that is running already. It starts none.
func Find(ctx context.Context) (*host.Host, error) {
	f, err := locate("")
	if err != nil {
		return nil, err
	}
	lease, err := f.lease(ctx)
	if err != nil {
		return nil, err
	}
	go hold(ctx, lease)
	return host.Connect(f.socket())
}

// keep holds one lease after another until ctx ends.
func (f directory) keep(ctx context.Context, lease net.Conn, logger *slog.Logger) {
	for ; lease != nil; lease = f.renew(ctx, logger) {
		hold(ctx, lease)
	}
}

// hold returns when the daemon or ctx has ended.
func hold(ctx context.Context, lease net.Conn) {
	defer lease.Close()
	defer context.AfterFunc(ctx, func() { lease.Close() })()
	_, _ = io.Copy(io.Discard, lease)
}

// renew returns a new lease, or nil once ctx has ended.
func (f directory) renew(ctx context.Context, logger *slog.Logger) net.Conn {
	for told := false; ctx.Err() == nil; told = true {
		lease, err := f.findOrStart(ctx)
		if err == nil {
			return lease
		}
		if !told && ctx.Err() == nil {
			logger.Error("the daemon has gone, and another won't start: " + err.Error())
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
	return nil
}

func (f directory) findOrStart(ctx context.Context) (net.Conn, error) {
	ctx, cancel := f.withPatience(ctx)
	defer cancel()
	for ctx.Err() == nil {
		lease, lock, err := f.findOrClaim(ctx)
		if lock == nil {
			return lease, err
		}
		if err := f.start(ctx, lock); err != nil {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// start hands the lock to a new daemon, and waits until that lets go of its stderr.
// It writes there only if it fails.
func (f directory) start(ctx context.Context, lock *os.File) error {
	defer lock.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	complaints, stderr, err := os.Pipe()
	if err != nil {
		return err
	}
	defer complaints.Close()
	defer context.AfterFunc(ctx, func() { complaints.Close() })()

	cmd := exec.Command(self, "serve", "--"+OnDemandFlag)
	cmd.Dir, cmd.Env = "/", f.environment()
	cmd.Stderr, cmd.ExtraFiles = stderr, []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	withholdDescriptors()
	err = cmd.Start()
	stderr.Close()
	if err != nil {
		return fmt.Errorf("start the daemon: %w", err)
	}
	go func() { _ = cmd.Wait() }()
	if complaint, _ := io.ReadAll(io.LimitReader(complaints, 64<<10)); len(complaint) > 0 {
		return errors.New("start the daemon: " + strings.TrimPrefix(strings.TrimSpace(string(complaint)), "waxvm: "))
	}
	return nil
}

// environment is this process's, with waxvm's paths made to mean the same from any directory.
func (f directory) environment() []string {
	env := append(os.Environ(), "WAXVM_DIR="+string(f))
	for name, isPath := range map[string]bool{
		"WAXVM_ASSETS":      os.Getenv("WAXVM_ASSETS") != "",
		"WAXVM_CACHE":       os.Getenv("WAXVM_CACHE") != "",
		"WAXVM_QEMU":        strings.Contains(os.Getenv("WAXVM_QEMU"), "/"), // or else it is found on PATH
		"WAXVM_FIRECRACKER": strings.Contains(os.Getenv("WAXVM_FIRECRACKER"), "/"),
	} {
		if path, err := filepath.Abs(os.Getenv(name)); isPath && err == nil {
			env = append(env, name+"="+path)
		}
	}
	return env
}

// withholdDescriptors keeps those that this process inherited from its children. A daemon that held
// the end of a pipe would keep its reader waiting.
func withholdDescriptors() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}
