package hostconn

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/waxvm/waxvm/proto/errkind"
)

// Forward connects each client of a listener to the host, until ctx ends or c is closed. It then closes the listener and returns nil.
func (c *Conn) Forward(ctx context.Context, listener net.Listener) error {
	if len(c.header) > 0 { // the clients' RPCs would lack it
		listener.Close()
		return errkind.Invalid.Errorf("a host that is reached with a key, or in a project, can't be served again")
	}
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		client, err := listener.Accept()
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		clients.Go(func() { c.forwardClient(ctx, client) })
	}
}

// forwardClient copies bytes both ways until either side closes. A client whose connection closes dials again.
func (c *Conn) forwardClient(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := c.dial(ctx)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	copyThenCancel := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		cancel()
	}
	go copyThenCancel(server, client)
	go copyThenCancel(client, server)
	<-ctx.Done()
}
