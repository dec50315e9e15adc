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

// patience is how long a daemon may take to start, or to stop.
const patience = 30 * time.Second

// A directory is a state directory's absolute path.
type directory string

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

func (f directory) socket() string { return filepath.Join(string(f), "waxvm.sock") }
func (f directory) lock() string   { return filepath.Join(string(f), "serve.lock") }
func (f directory) log() string    { return filepath.Join(string(f), "serve.log") }

// findOrClaim returns either a lease on the directory's daemon or, if it has none, the lock that makes
// the holder its daemon. It waits for one that is starting or stopping.
func (f directory) findOrClaim(ctx context.Context) (net.Conn, *os.File, error) {
	for {
		if lease, err := f.lease(ctx); err == nil {
			return lease, nil, nil
		}
		if lock, err := f.claim(); !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, lock, err
		}
		select {
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// withPatience bounds the wait for the directory's daemon.
func (f directory) withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, patience, fmt.Errorf("no daemon answered on %s within %v; see %s", f.socket(), patience, f.log()))
}

func (f directory) claim() (*os.File, error) {
	lock, err := os.OpenFile(f.lock(), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		return nil, &os.PathError{Op: "lock", Path: f.lock(), Err: err}
	}
	return lock, nil
}

// greeting is the least that opens an HTTP/2 connection: the preface, and a frame of no settings.
const greeting = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// lease returns an idle connection that the daemon has answered, and so counts as a client.
// The daemon stays for as long as that is open, and if it is stopped, reading shows it.
func (f directory) lease(ctx context.Context) (net.Conn, error) {
	conn, err := socket.Dial(ctx, f.socket())
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err = io.WriteString(conn, greeting); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
