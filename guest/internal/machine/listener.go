//go:build linux

package machine

import (
	"net"
	"sync"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"
)

// listenForHost listens on a vsock port, for connections from the host only.
func listenForHost(port uint32) (net.Listener, error) {
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, port, nil)
	return hostOnly{listener}, err
}

type hostOnly struct{ net.Listener }

func (l hostOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if peer, ok := conn.RemoteAddr().(*vsock.Addr); ok && peer.ContextID == vsock.Host {
			enlargeBuffer(conn)
			return conn, nil
		}
		conn.Close()
	}
}

// A hostListener notices when the host has stayed away.
type hostListener struct {
	net.Listener
	orphaned *time.Timer // runs while no connection is open
	heap     *heapTrimmer

	mu      sync.Mutex
	open    int
	timeout time.Duration // zero means never
}

// watchHost wraps l, and calls orphaned once no connection has been open for the timeout. The timeout is an
// hour until the host sets it.
func watchHost(l net.Listener, orphaned func()) *hostListener {
	return &hostListener{Listener: l, timeout: time.Hour, orphaned: time.AfterFunc(time.Hour, orphaned), heap: newHeapTrimmer()}
}

func (l *hostListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.count(+1)
	return &hostConn{conn, l.heap, sync.OnceFunc(func() { l.count(-1) })}, nil
}

// enlargeBuffer raises a vsock connection's buffer from the default 256 KiB, so that bulk data waits for
// flow control less often.
func enlargeBuffer(conn net.Conn) {
	const size = 2 << 20
	if conn, ok := conn.(*vsock.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { // a failure only costs speed
				_ = unix.SetsockoptUint64(int(fd), unix.AF_VSOCK, unix.SO_VM_SOCKETS_BUFFER_MAX_SIZE, size)
				_ = unix.SetsockoptUint64(int(fd), unix.AF_VSOCK, unix.SO_VM_SOCKETS_BUFFER_SIZE, size)
			})
		}
	}
}

func (l *hostListener) setTimeout(timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timeout = timeout
}

// count adjusts the number of open connections, and starts or stops the orphaned timer.
func (l *hostListener) count(change int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open += change
	if l.open == 0 && l.timeout > 0 {
		l.orphaned.Reset(l.timeout)
	} else {
		l.orphaned.Stop()
	}
}

// A hostConn tells its listener when it is written to and when it is closed.
type hostConn struct {
	net.Conn
	heap   *heapTrimmer
	closed func()
}

func (c *hostConn) Write(p []byte) (int, error) {
	c.heap.postpone()
	return c.Conn.Write(p)
}

func (c *hostConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
