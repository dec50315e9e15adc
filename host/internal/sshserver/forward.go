package sshserver

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"github.com/waxvm/waxvm/host/internal/splice"
)

// serveForward joins a direct-tcpip channel, which ssh opens for -L, -D and -W, to a server in the session.
func (c *connection) serveForward(ctx context.Context, offer ssh.NewChannel) {
	server, err := c.dial(ctx, offer.ExtraData())
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, "waxvm: "+err.Error())
		return
	}
	channel, requests, err := offer.Accept()
	if err != nil {
		splice.Reset(server)
		return
	}
	go ssh.DiscardRequests(requests)
	defer context.AfterFunc(ctx, func() { splice.Reset(server) })()
	splice.Join(channel, server, new(atomic.Int64), new(atomic.Int64))
}

func (c *connection) dial(ctx context.Context, request []byte) (net.Conn, error) {
	var target struct {
		Host   string
		Port   uint32
		Origin []byte `ssh:"rest"`
	}
	if err := ssh.Unmarshal(request, &target); err != nil {
		return nil, err
	}
	if err := c.Wake(ctx); err != nil {
		return nil, err
	}
	return c.session.DialContext(ctx, "tcp", net.JoinHostPort(target.Host, fmt.Sprint(target.Port)))
}
