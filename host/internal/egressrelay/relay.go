//go:build linux

// Package egressrelay carries a guest's outgoing connections to the gateway, if the session's policy allows them.
//
// The guest announces each connection, with a host name and a port. The relay checks those against the
// policy, and then opens a stream to the guest for the connection's bytes. It trusts the guest for nothing else.
package egressrelay

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/streamconn"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Config describes the VM that a Relay serves.
type Config struct {
	Gateway    outbound.Gateway // may be nil, if no policy allows anything
	GatewayDir string           // where the gateway keeps its CA
	Session    string           // as in outbound.Conn
	Dir        state.Dir        // has the values of the session's secrets
	Boot       vmm.Boot
	Audit      *AuditLog
	Count      func(sent, received int)    // is told of the bytes that the guest sends and receives
	Permit     func(context.Context) error // if set, must return nil before any bytes of the guest's go out
}

// A Relay serves the connections of one VM.
type Relay struct {
	config  Config
	lookups atomic.Int64 // how many are under way
	pace    sync.Mutex   // is held for lookupInterval from the start of each lookup

	mu     sync.Mutex
	policy *policy
	open   map[*outbound.Conn]context.CancelFunc
}

// New returns a Relay that allows nothing until SetPolicy is called.
func New(config Config) *Relay {
	return &Relay{config: config, policy: new(policy), open: map[*outbound.Conn]context.CancelFunc{}}
}

// SetPolicy replaces the policy, and closes the connections that the new one doesn't allow.
// It returns the part of the policy that the guest needs to know.
func (r *Relay) SetPolicy(egress state.Egress) (*pb.Egress, error) {
	p, err := r.newPolicy(egress)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.policy = p
	for conn, cancel := range r.open {
		if p.rules.Protocol(conn.Host, conn.Port) != conn.Protocol {
			cancel()
		}
	}
	return p.guest, nil
}

func (r *Relay) gatewayPolicy() *outbound.Policy {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &r.policy.gateway
}

// Serve relays the guest's connections until ctx ends or the VM is done. It returns once they have all closed.
func (r *Relay) Serve(ctx context.Context, guest *instance.Instance) {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		stream, err := pb.NewEgressServiceClient(guest.Conn()).Watch(ctx, &pb.WatchRequest{Lookups: true})
		for err == nil {
			var announced *pb.WatchResponse
			if announced, err = stream.Recv(); err == nil && announced.GetLookup() != nil {
				r.acceptLookup(ctx, guest, announced, &connections)
			} else if err == nil {
				r.accept(ctx, guest, announced, &connections)
			}
		}
		if !guest.Backoff(ctx) {
			return
		}
	}
}

// accept denies an announced connection, or starts to relay it.
func (r *Relay) accept(ctx context.Context, guest *instance.Instance, announced *pb.WatchResponse, connections *sync.WaitGroup) {
	conn := &outbound.Conn{
		Session: r.config.Session, Host: announced.GetHost(), Port: uint16(announced.GetPort()),
		Limit: outbound.MaxConnections(r.config.Boot.Memory), Policy: r.gatewayPolicy, Audit: r.config.Audit.write,
	}
	if announced.GetConnection() == 0 { // the guest has refused it already
		r.deny(notAllowed(conn))
		return
	}
	target := &pb.DialTarget{Connection: announced.GetConnection()}
	ctx, cancel := context.WithCancel(ctx)
	if denial := r.admit(conn, cancel); denial != "" {
		defer cancel()
		r.deny(denial)
		if stream, err := streamconn.Dial(ctx, guest.Conn(), target); err == nil {
			stream.Abort()
		}
		return
	}
	connections.Go(func() {
		defer r.forget(conn)
		defer cancel()
		r.relay(ctx, guest, conn, target)
	})
}

func (r *Relay) relay(ctx context.Context, guest *instance.Instance, conn *outbound.Conn, target *pb.DialTarget) {
	stream, err := streamconn.Dial(ctx, guest.Conn(), target)
	if errkind.Exhausted.Matches(err) { // only an older init has a limit of its own, which forwarded ports may share
		r.deny(fmt.Sprintf("denied %s:%d: the guest has too many connections open; "+
			"close some, or put the session to sleep to lift that limit", conn.Host, conn.Port))
	}
	if err != nil {
		return // the connection has expired, or the guest will announce it again
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Abort)()
	conn.Stream = countedStream{stream, ctx, &r.config}
	r.config.Gateway.Serve(ctx, conn)
}

// admit sets a connection's protocol and counts the connection as open. If it is denied, admit returns the audit line.
func (r *Relay) admit(conn *outbound.Conn, cancel context.CancelFunc) (denial string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	conn.Protocol = r.policy.rules.Protocol(conn.Host, conn.Port)
	if conn.Protocol == 0 {
		return notAllowed(conn)
	}
	if len(r.open) >= conn.Limit+outbound.SpareConnections {
		return fmt.Sprintf("denied %s:%d: %s", conn.Host, conn.Port, outbound.TooManyConnections(conn.Limit))
	}
	r.open[conn] = cancel
	return ""
}

func (r *Relay) forget(conn *outbound.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, conn)
}

// deny writes an audit line, and then pauses so that a flood of denials can't keep a CPU busy.
func (r *Relay) deny(line string) {
	r.config.Audit.write(line)
	time.Sleep(time.Millisecond)
}

func notAllowed(conn *outbound.Conn) string {
	rule := protocol.RuleFor(conn.Host, conn.Port)
	if rule == "" {
		return fmt.Sprintf("denied %.253s:%d: only names can be allowed", conn.Host, conn.Port)
	}
	return fmt.Sprintf("denied %s: allow it with --allow %[1]s", rule)
}

// A countedStream is a guest's outgoing connection. What the host reads from it, the guest has sent.
type countedStream struct {
	*streamconn.Conn
	ctx    context.Context
	config *Config
}

func (s countedStream) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 && s.config.Permit != nil {
		if err := s.config.Permit(s.ctx); err != nil {
			return 0, err
		}
	}
	s.config.Count(n, 0)
	return n, err
}

func (s countedStream) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.config.Count(0, n)
	return n, err
}
