//go:build linux

package tenantns

import (
	"cmp"
	"context"
	"io"
	"net"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A FileContext says as whom, and where, a file helper works. Helpers with equal contexts are interchangeable.
type FileContext struct {
	user, dir, dirOwner string
	privileged          bool
}

// FileContext returns the context for a user's file operations. An empty user means the default.
// A privileged helper passes permission checks as the tenant's root does, for as long as it lives.
func (n *Namespaces) FileContext(user string, privileged bool) FileContext {
	defaults := n.Defaults()
	return FileContext{user: cmp.Or(user, defaults.User), dir: defaults.Dir, dirOwner: defaults.User, privileged: privileged}
}

// FileHelper returns the socket of a helper that serves wire.FileRequests. Closing the socket kills the
// helper. It may be closed at any time, and more than once.
func (n *Namespaces) FileHelper(ctx context.Context, as FileContext) (io.ReadWriteCloser, error) {
	p, err := n.request(ctx, []string{wire.RequestFiles, as.user, as.dir, as.dirOwner, strconv.FormatBool(as.privileged)})
	if err != nil {
		return nil, err
	}
	defer p.control.Close()
	// With a larger buffer, a chunk of a file fits in one write. A failure only costs speed.
	_ = sysfile.Control(p.control, func(fd int) error {
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, wire.MaxWrite)
	})
	socket, err := net.FileConn(p.control)
	if err != nil {
		p.discard()
		return nil, err
	}
	return fileHelper{socket.(*net.UnixConn), sync.OnceFunc(p.discard)}, nil
}

type fileHelper struct {
	*net.UnixConn // sends net.Buffers in one system call
	kill          func()
}

func (h fileHelper) Close() error {
	h.kill()
	return h.UnixConn.Close()
}
