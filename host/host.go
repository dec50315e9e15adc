// Package host gives an AI agent its own computer: a microVM in which the agent is root
// and the operator's control process still can't be touched.
//
// A [Host] keeps sessions. A [Session] is a name, a [Spec] and a disk; its VM boots on any use
// and is destroyed when idle. A [Cmd] is one tool call in it, shaped like an [os/exec.Cmd].
package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/waxvm/waxvm/host/internal/hostconn"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/host/internal/socket"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Host keeps sessions and runs their VMs. It is safe for concurrent use.
//
// A Host is a client of waxvm's gRPC API. [Open] runs the server in this process, and [Connect] reaches it in a daemon,
// on this machine or another.
type Host struct {
	conn     *hostconn.Conn
	sessions pb.SessionServiceClient
	boots    *route.Boots // nil unless the host is on this machine
	local    localServer  // nil unless the Host is from Open
	borrowed bool         // the connection is another Host's; see InProject
}

// A localServer is the server that Open has started. Only Linux has one.
type localServer interface {
	Dial(context.Context) (net.Conn, error)
	Serve(context.Context, net.Listener) error
	ServeNetwork(context.Context, net.Listener) error
	Close() error
}

// Open locks a directory of sessions, and adopts the VMs that an earlier host left running in it.
// If another host has the directory, the error is [ErrLocked].
func Open(config Config) (*Host, error) {
	local, err := startLocalServer(config)
	if err != nil {
		return nil, fail("open host", "", err)
	}
	h, err := newHost(local.Dial)
	if err != nil {
		return nil, fail("open host", "", errors.Join(err, local.Close()))
	}
	h.local, h.boots = local, new(route.Boots)
	return h, nil
}

// Connect returns the host that `waxvm serve`, or [Host.Serve], offers on a Unix socket.
// It works just as a host from [Open] does. If the daemon restarts within a minute, operations in progress continue.
// Closing the Host leaves the daemon running. If there is no daemon, the error is [ErrUnreachable].
//
// The address is the socket's path, or else a URL for [ConnectRemote], with the key in $WAXVM_KEY
// and any CA in the file that $WAXVM_CA names. An empty address means the URL in $WAXVM_HOST.
func Connect(address string) (*Host, error) {
	if address == "" || strings.Contains(address, "://") {
		return ConnectRemote(context.Background(), Remote{URL: address})
	}
	dial := func(ctx context.Context) (net.Conn, error) { return socket.Dial(ctx, address) }
	probe, err := dial(context.Background()) // so that the caller learns at once if there is no daemon
	if err != nil {
		return nil, fail("connect", "", fmt.Errorf("%w: %w; is `waxvm serve` running?", ErrUnreachable, err))
	}
	probe.Close()
	h, err := ConnectWith(dial)
	if err == nil {
		h.boots = new(route.Boots)
	}
	return h, err
}

// ConnectWith is [Connect] over the connections that dial makes, such as through an SSH tunnel.
// It doesn't wait for the first connection, and calls dial again whenever a connection is lost.
func ConnectWith(dial func(context.Context) (net.Conn, error)) (*Host, error) {
	h, err := newHost(dial)
	return h, fail("connect", "", err)
}

func newHost(dial hostconn.DialFunc) (*Host, error) {
	conn, err := hostconn.New(dial)
	if err != nil {
		return nil, err
	}
	return hostOn(conn), nil
}

func hostOn(conn *hostconn.Conn) *Host {
	return &Host{conn: conn, sessions: pb.NewSessionServiceClient(conn)}
}

// borrow returns a Host on a variant of h's connection, which h still owns.
func (h *Host) borrow(conn *hostconn.Conn) *Host {
	other := hostOn(conn)
	other.boots, other.borrowed = h.boots, true
	return other
}

// Serve offers the host to [Connect], until ctx ends or the host is closed. It then closes the listener
// and returns nil, and its clients wait for the next host. Serve also answers gRPC's health checks, which fail once the host drains.
//
// Whoever can connect is the operator, so listen on a Unix socket that only the operator can reach.
func (h *Host) Serve(ctx context.Context, listener net.Listener) error {
	if h.local == nil {
		return fail("serve", "", h.conn.Forward(ctx, listener))
	}
	return fail("serve", "", h.local.Serve(ctx, listener))
}

// ServeNetwork is [Host.Serve] for clients that must show a key, as those from [ConnectRemote] do. The Host must be from [Open].
// Unless the listener is on loopback, it must be from [crypto/tls.NewListener], with "h2" among the NextProtos.
func (h *Host) ServeNetwork(ctx context.Context, listener net.Listener) error {
	if h.local == nil {
		listener.Close()
		return fail("serve", "", errkind.Invalid.Errorf("only a host from Open can be served to the network"))
	}
	return fail("serve", "", h.local.ServeNetwork(ctx, listener))
}

// Close releases the sessions. Unless the host is throwaway, their VMs and their calls with an ID
// keep running, for the next Open to adopt. Operations in progress fail with [ErrClosed].
func (h *Host) Close() error {
	if h.borrowed {
		return nil
	}
	h.conn.Close()
	if h.local == nil {
		return nil
	}
	return fail("close host", "", h.local.Close())
}

// Load is how full a host is.
type Load struct {
	Awake       int   // the number of sessions that have a VM
	AwakeMemory int64 // the bytes that count toward [Config.MaxMemory]
	Queued      int   // the number of sessions that wait to wake
	FreeDisk    int64 // the free bytes in [Config.Dir]
	Draining    bool
	Warm        int // the number of VMs that are ready; see [Config.Warm]
}

// Load reports how full the host is. With a key, or after [Host.InProject], it reports only on that project,
// and FreeDisk is what is left of the project's quota if there is one.
func (h *Host) Load(ctx context.Context) (Load, error) {
	load, err := retry.Do(ctx, h.sessions.GetLoad, &pb.GetLoadRequest{})
	return Load{int(load.GetAwake()), load.GetAwakeMemory(), int(load.GetQueued()), load.GetFreeDisk(), load.GetDraining(), int(load.GetWarm())},
		fail("read the load", "", err)
}

// Drain prepares the host for [Host.Close], such as before a deploy. From now on, a new use of a guest fails
// with [ErrDraining]. A new use that comes through [Connect] waits for the next host instead.
//
// Drain returns once the attached calls, transfers, wakes and copies have ended and egress has gone quiet,
// or when ctx ends. The VMs keep running, and so do detached calls.
func (h *Host) Drain(ctx context.Context) error {
	_, err := h.sessions.Drain(ctx, &pb.DrainRequest{})
	return fail("drain", "", retry.ContextError(ctx, err))
}
