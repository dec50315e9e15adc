package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/socket"
	"github.com/waxvm/waxvm/host/internal/state"
)

// startTimeout is how long a command waits for a daemon to start, or for the previous daemon to stop.
const startTimeout = 30 * time.Second

// A directory is a state directory's absolute path.
type directory string

// locate finds the state directory as host.Config.Dir describes, and creates it if it is missing.
func locate(named string) (directory, error) {
	dir, err := state.Locate(named)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("%w; name a directory that you can write to in WAXVM_DIR", err)
	}
	return directory(dir), nil
}

func (d directory) socketPath() string { return filepath.Join(string(d), "waxvm.sock") }
func (d directory) lockPath() string   { return filepath.Join(string(d), "serve.lock") }
func (d directory) logPath() string    { return filepath.Join(string(d), "serve.log") }

// leaseOrLock returns either a lease on the directory's daemon or, if there is no daemon, the daemon's lock.
//
// If the lock is held and nothing answers, a daemon is either stopping or starting. One that is stopping releases
// the lock, and flock blocks until it does. One that is starting keeps the lock and begins to listen. Nothing can block
// until a socket listens (even its file appears too early), so the dial is retried with back-off.
func (d directory) leaseOrLock(ctx context.Context) (net.Conn, *os.File, error) {
	if lease, err := d.lease(ctx); err == nil {
		return lease, nil, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	locked := d.lockInBackground(ctx)
	const minDelay, maxDelay = 5 * time.Millisecond, 200 * time.Millisecond
	delay := minDelay
	for {
		select {
		case result := <-locked:
			return nil, result.lock, result.err
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		case <-time.After(delay):
		}
		if lease, err := d.lease(ctx); err == nil {
			return lease, nil, nil
		}
		delay = min(2*delay, maxDelay)
	}
}

func (d directory) withStartTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, startTimeout,
		fmt.Errorf("no daemon answered on %s within %v; see %s", d.socketPath(), startTimeout, d.logPath()))
}

type lockResult struct {
	lock *os.File
	err  error
}

// lockInBackground waits for the daemon's lock, and sends it on the returned channel. A blocked flock can't be canceled,
// so if ctx ends first, the goroutine stays until it gets the lock, and then releases it at once.
func (d directory) lockInBackground(ctx context.Context) <-chan lockResult {
	locked := make(chan lockResult)
	go func() {
		lock, err := d.lock()
		select {
		case locked <- lockResult{lock, err}:
		case <-ctx.Done():
			if err == nil {
				lock.Close()
			}
		}
	}()
	return locked
}

// lock blocks until it has the daemon's lock. Closing the file releases the lock.
func (d directory) lock() (*os.File, error) {
	file, err := os.OpenFile(d.lockPath(), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EINTR) {
			file.Close()
			return nil, &os.PathError{Op: "lock", Path: d.lockPath(), Err: err}
		}
	}
}

// http2Preface is the least that a client must send to open an HTTP/2 connection: the magic string and an empty SETTINGS frame.
const http2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// lease returns a lease: an idle connection that the daemon has answered, and so counts as a client.
// An on-demand daemon does not exit while a lease is open. If the daemon is stopped anyway, a read from the lease fails.
func (d directory) lease(ctx context.Context) (net.Conn, error) {
	conn, err := socket.Dial(ctx, d.socketPath())
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err = io.WriteString(conn, http2Preface); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
