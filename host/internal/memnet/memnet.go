// Package memnet has a network listener whose connections come from inside the process.
package memnet

import (
	"context"
	"net"
	"sync"
)

// A Listener accepts the connections that its Dial method makes, and those that it is offered.
type Listener struct {
	dialed chan net.Conn
	closed chan struct{}
	close  sync.Once
}

var _ net.Listener = (*Listener)(nil)

// Listen returns a new Listener.
func Listen() *Listener {
	return &Listener{dialed: make(chan net.Conn), closed: make(chan struct{})}
}

// Dial returns a connection once Accept has taken its other end.
func (l *Listener) Dial(ctx context.Context) (net.Conn, error) {
	client, server := net.Pipe()
	if err := l.Offer(ctx, server); err != nil {
		return nil, err
	}
	return client, nil
}

// Offer waits until Accept has taken a connection.
func (l *Listener) Offer(ctx context.Context, conn net.Conn) error {
	select {
	case l.dialed <- conn:
		return nil
	case <-l.closed:
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.dialed:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements [net.Listener]. Connections that were accepted stay open.
func (l *Listener) Close() error {
	l.close.Do(func() { close(l.closed) })
	return nil
}

// Addr implements [net.Listener].
func (l *Listener) Addr() net.Addr { return &net.UnixAddr{Net: "memory", Name: "memory"} }
