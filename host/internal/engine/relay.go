//go:build linux

package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/streamconn"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A relay takes a guest's connections to the gateway. It believes the guest only as to which name
// and port it wants, since the tenant could have chosen any.
type relay struct {
	start sync.Once

	mu     sync.Mutex
	policy *policy
	open   map[*outbound.Conn]context.CancelFunc
}

// setPolicy also ends the connections that the policy no longer allows.
func (r *relay) setPolicy(p *policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.policy = p
	for conn, end := range r.open {
		if p.rules.Protocol(conn.Host, conn.Port) != conn.Protocol {
			end()
		}
	}
}

func (r *relay) gatewayPolicy() *outbound.Policy {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &r.policy.gateway
}

// admit sets a connection's protocol and counts it as open, or returns why it is denied.
func (r *relay) admit(conn *outbound.Conn, end context.CancelFunc) (denial string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if conn.Protocol = r.policy.rules.Protocol(conn.Host, conn.Port); conn.Protocol == 0 {
		return notAllowed(conn.Host, conn.Port)
	}
	if len(r.open) >= outbound.MaxConnections+outbound.SpareConnections {
		return fmt.Sprintf("denied %s:%d: %d connections are open, which is the limit", conn.Host, conn.Port, outbound.MaxConnections)
	}
	if r.open == nil {
		r.open = map[*outbound.Conn]context.CancelFunc{}
	}
	r.open[conn] = end
	return ""
}

func (r *relay) forget(conn *outbound.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, conn)
}

func notAllowed(host string, port uint16) string {
	rule := protocol.RuleFor(host, port)
	if rule == "" {
		return fmt.Sprintf("denied %.253s:%d: only names can be allowed", host, port)
	}
	return fmt.Sprintf("denied %s: allow it with --allow %[1]s", rule)
}

// serveEgress serves a guest's connections until it is gone.
func (s *session) serveEgress(g *guest) {
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(s.engine.life)
	defer cancel()
	for ; g.conn.GetState() != connectivity.Shutdown; time.Sleep(50 * time.Millisecond) {
		stream, err := pb.NewEgressServiceClient(g.conn).Watch(ctx, &pb.WatchRequest{})
		for err == nil {
			var arrival *pb.WatchResponse
			if arrival, err = stream.Recv(); err == nil {
				s.receive(ctx, g, arrival, &serving)
			}
		}
	}
}

func (s *session) receive(ctx context.Context, g *guest, arrival *pb.WatchResponse, serving *sync.WaitGroup) {
	conn := &outbound.Conn{Session: s.name, Host: arrival.GetHost(), Port: uint16(arrival.GetPort()), Policy: g.relay.gatewayPolicy, Audit: s.audit}
	if arrival.GetConnection() == 0 {
		s.deny(notAllowed(conn.Host, conn.Port))
		return
	}
	target := &pb.DialTarget{Connection: arrival.GetConnection()}
	ctx, end := context.WithCancel(ctx)
	if denial := g.relay.admit(conn, end); denial != "" {
		defer end()
		s.deny(denial)
		if stream, err := streamconn.Dial(ctx, g.conn, target); err == nil {
			stream.Abort()
		}
		return
	}
	serving.Go(func() {
		defer g.relay.forget(conn)
		defer end()
		stream, err := streamconn.Dial(ctx, g.conn, target)
		if errkind.Exhausted.Matches(err) { // only an older init shares its limit
			s.deny(fmt.Sprintf("denied %s:%d: forwarded ports have used up the guest's connections; "+
				"close some, or put the session to sleep to lift that limit", conn.Host, conn.Port))
		}
		if err != nil {
			return // it has expired, or the guest will tell of it again
		}
		defer stream.Close()
		defer context.AfterFunc(ctx, stream.Abort)()
		conn.Stream = meteredStream{stream, &s.meter}
		s.engine.config.Egress.Serve(ctx, conn)
	})
}

// deny takes its time, so that a flood of denials can't take a CPU.
func (s *session) deny(line string) {
	s.audit(line)
	time.Sleep(time.Millisecond)
}

func (s *session) audit(line string) {
	s.auditing.Lock()
	defer s.auditing.Unlock()
	line = fmt.Sprintf("%s %.2048s", time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), printable.Line(line))
	if err := s.dir.AppendAudit(line); err != nil && s.dir.Exists() {
		s.engine.config.Logger.Warn("can't write the audit log", "session", s.name, "error", err)
	}
}

// reconfigure gives an awake guest a new policy. The host enforces it even if the guest doesn't take it.
func (s *session) reconfigure(ctx context.Context, egress state.Egress) error {
	s.mu.Lock()
	g := s.guest
	ready := g != nil && g.ready
	s.mu.Unlock()
	if !ready {
		return nil
	}
	p, err := s.policy(egress, g.Boot)
	if err != nil {
		return err
	}
	g.relay.setPolicy(p)
	ctx, cancel := within(ctx, s.engine.config.BootTimeout, nil)
	defer cancel()
	err = g.persist(ctx, func() error {
		_, err := pb.NewEgressServiceClient(g.conn).Configure(ctx, &pb.ConfigureRequest{Egress: p.guest})
		return err
	})
	if err != nil && g.conn.GetState() != connectivity.Shutdown {
		return fmt.Errorf("the policy is stored and enforced, but the guest has not taken it: %.500s", status.Convert(err).Message())
	}
	return nil
}
