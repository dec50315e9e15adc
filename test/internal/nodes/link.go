//go:build linux

package nodes

import (
	"context"
	"net"
	"sync"
)

// A link is a set of TCP proxies that can all be silenced, as a network that drops packets would silence them.
type link struct {
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	whole chan struct{} // is closed unless the link is cut
}

func newLink() *link {
	l := &link{whole: make(chan struct{})}
	l.life, l.end = context.WithCancel(context.Background())
	close(l.whole)
	return l
}

func (l *link) cut() (mend func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	whole := make(chan struct{})
	l.whole = whole
	return sync.OnceFunc(func() { close(whole) })
}

func (l *link) waitUntilWhole() {
	l.mu.Lock()
	whole := l.whole
	l.mu.Unlock()
	select {
	case <-whole:
	case <-l.life.Done():
	}
}

// proxy passes the connections to one address on to another, until the link is closed.
func (l *link) proxy(from, to string) error {
	listener, err := net.Listen("tcp", from)
	if err != nil {
		return err
	}
	context.AfterFunc(l.life, func() { listener.Close() })
	l.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.connect(client, to) })
		}
	})
	return nil
}

func (l *link) connect(client net.Conn, to string) {
	defer client.Close()
	l.waitUntilWhole()
	server, err := (&net.Dialer{}).DialContext(l.life, "tcp", to)
	if err != nil {
		return
	}
	defer context.AfterFunc(l.life, func() { server.Close() })()
	l.running.Go(func() { l.pass(server, client) })
	l.pass(client, server)
}

// pass copies bytes until either connection fails, and then closes dst.
func (l *link) pass(dst, src net.Conn) {
	defer dst.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := src.Read(buffer)
		l.waitUntilWhole()
		if err == nil {
			_, err = dst.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

func (l *link) close() {
	l.end()
	l.running.Wait()
}
