//go:build linux

// Package egress is the guest's EgressService, which relays the tenant's outbound connections to the host.
//
// The guest has no network card. The init's DNS server gives each allowed name an address that leads to the
// init, and the init listens on each allowed port. When the tenant connects, Watch tells the host. The host
// then claims the connection with PortService's Dial, which calls [Server.Take]. Watch also passes on the queries
// for SRV and TXT records of allowed names.
//
// The host enforces the policy. The checks here only let a refused attempt fail early, and report it.
package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// maxWaiting is how many connections can wait for the host to claim them.
	maxWaiting = 8192
	// hostTimeout is how long a connection waits for the host, which may be restarting.
	hostTimeout = time.Minute
	// maxRefusals is how many refusals are remembered, for the host's log and for the results of calls.
	maxRefusals = 64
)

// Server implements EgressService. Its zero value can be registered, but not used before Start.
type Server struct {
	pb.UnimplementedEgressServiceServer
	namespaces *tenantns.Namespaces

	configuring sync.Mutex
	applied     *pb.Egress // the policy in force, or nil if the last Configure failed
	listeners   map[uint16]*net.TCPListener
	java        javaWatcher
	dnsStreams  atomic.Int64 // open TCP connections to the DNS server

	mu        sync.Mutex
	rules     policy
	names     names
	synSocket int                 // the socket of watchClosedPorts, or 0 before the first rule
	serial    uint64              // of the latest attempt
	waiting   map[uint64]*attempt // connections that the host has not claimed, by serial
	lookups   map[uint64]*attempt // DNS queries that the host has not answered, by serial
	refusals  []*attempt
	reported  uint64        // refusals up to this serial have been sent to a host
	changed   chan struct{} // closed and replaced at each attempt
}

// An attempt is a connection or a DNS query of the tenant's.
type attempt struct {
	serial uint64
	host   string
	port   uint16

	// These are set for a connection that waits for the host.
	conn   *net.TCPConn
	expiry *time.Timer

	// These are set for a DNS query that waits for the host.
	lookup   *pb.Lookup
	answered chan *pb.AnswerRequest
}

// Start starts the DNS server, and applies the first policy.
func (s *Server) Start(ctx context.Context, namespaces *tenantns.Namespaces, egress *pb.Egress) error {
	s.namespaces = namespaces
	s.listeners = map[uint16]*net.TCPListener{}
	s.waiting = map[uint64]*attempt{}
	s.lookups = map[uint64]*attempt{}
	s.changed = make(chan struct{})
	s.applied = new(pb.Egress)
	if err := s.startDNS(); err != nil {
		return err
	}
	_, err := s.Configure(ctx, &pb.ConfigureRequest{Egress: egress})
	return err
}

// listen listens on the ports that the rules name, and closes all other listeners. If there are rules, it also
// listens for the DNS queries whose replies don't fit in a datagram.
func (s *Server) listen(rules policy) error {
	ports := map[uint16]bool{}
	for _, rule := range rules {
		ports[uint16(rule.GetPort())], ports[dnsServer.Port()] = true, true
	}
	for port, listener := range s.listeners {
		if !ports[port] {
			listener.Close()
			delete(s.listeners, port)
		}
	}
	for port := range ports {
		if s.listeners[port] == nil {
			listener, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: int(port)})
			if err != nil {
				return err
			}
			s.listeners[port] = listener
			go s.accept(listener)
		}
	}
	if len(rules) > 0 && s.synSocket == 0 {
		return s.watchClosedPorts()
	}
	return nil
}

func (s *Server) accept(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		local, _ := conn.LocalAddr().(*net.TCPAddr)
		dialed := netip.AddrPortFrom(local.AddrPort().Addr().Unmap(), local.AddrPort().Port())
		if dialed == dnsServer {
			s.startDNSStream(conn)
		} else if !s.hold(conn, dialed) {
			reset(conn)
		}
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // if this fails, the connection is closed without a reset
	conn.Close()
}

// hold keeps a connection for the host to claim. It returns false if the rules refuse the connection, or
// too many are waiting.
func (s *Server) hold(conn *net.TCPConn, dialed netip.AddrPort) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := &attempt{host: s.names.nameOf(dialed.Addr()), port: dialed.Port(), conn: conn}
	if !s.rules.allows(a.host, a.port) {
		s.refuse(a.host, a.port)
		return false
	}
	if len(s.waiting) >= maxWaiting {
		return false
	}
	s.announce(a)
	s.waiting[a.serial] = a
	a.expiry = time.AfterFunc(hostTimeout, func() {
		if conn := s.Take(a.serial); conn != nil {
			reset(conn)
		}
	})
	return true
}

// refuse records a refused attempt. The port is 0 for a DNS query. The caller holds s.mu.
func (s *Server) refuse(host string, port uint16) {
	a := &attempt{host: host, port: port}
	s.announce(a)
	s.refusals = append(s.refusals[max(0, len(s.refusals)+1-maxRefusals):], a)
}

// announce gives an attempt its serial, and wakes Watch. The caller holds s.mu.
func (s *Server) announce(a *attempt) {
	s.serial++
	a.serial = s.serial
	close(s.changed)
	s.changed = make(chan struct{})
}

// Take returns the waiting connection that has a serial, or nil. The caller must close the connection.
func (s *Server) Take(serial uint64) *net.TCPConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.waiting[serial]
	if a == nil {
		return nil
	}
	a.expiry.Stop()
	delete(s.waiting, serial)
	return a.conn
}

// Watch implements EgressService.
func (s *Server) Watch(request *pb.WatchRequest, stream pb.EgressService_WatchServer) error {
	var sent uint64 // connections and lookups up to this serial have been sent on this stream
	for {
		var batch []*pb.WatchResponse
		s.mu.Lock()
		for _, a := range s.refusals {
			if a.serial > s.reported {
				batch = append(batch, &pb.WatchResponse{Host: a.host, Port: uint32(a.port)})
			}
		}
		for serial, a := range s.lookups {
			if serial > sent && request.GetLookups() {
				batch = append(batch, &pb.WatchResponse{Host: a.host, Lookup: a.lookup})
			}
		}
		for serial, a := range s.waiting {
			if serial > sent {
				batch = append(batch, &pb.WatchResponse{Host: a.host, Port: uint32(a.port), Connection: serial})
			}
		}
		sent, s.reported = s.serial, s.serial
		changed := s.changed
		s.mu.Unlock()

		slices.SortStableFunc(batch, func(a, b *pb.WatchResponse) int { return cmp.Compare(a.GetConnection(), b.GetConnection()) })
		for _, response := range batch {
			if err := stream.Send(response); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}

// TrackRefusals returns a function that lists what has been refused since TrackRefusals was called. Each
// refusal is given as the rule that would have allowed it.
func (s *Server) TrackRefusals() func() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := s.serial
	return func() (rules []string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.readSYNs() // a call can end before watchClosedPorts has read its packets
		for _, a := range s.refusals {
			if rule := protocol.RuleFor(a.host, a.port); a.serial > since && rule != "" && !slices.Contains(rules, rule) && len(rules) < protocol.MaxEgressDenied {
				rules = append(rules, rule)
			}
		}
		return rules
	}
}
