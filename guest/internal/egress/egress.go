//go:build linux

// Package egress is the guest's EgressService. It gives each allowed name an address that leads to
// the init, and holds the connections that the tenant makes there until the host takes them.
package egress

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/guest/internal/space"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxWaiting = 256
	// hostPatience is how long a connection waits for a host, which may be restarting.
	hostPatience = time.Minute
	// maxRefusals is how many are remembered, for the host's log and for calls' results.
	maxRefusals = 64
)

// Server is the relay. Its zero value can be registered, but not used before Start.
type Server struct {
	pb.UnimplementedEgressServiceServer
	space       *space.Space
	configuring sync.Mutex
	applied     *pb.Egress
	listeners   map[uint16]*net.TCPListener

	mu       sync.Mutex
	rules    policy
	names    names
	knocks   int    // the socket of watchKnocks, once there has been a rule
	serial   uint64 // of the last connection or refusal
	waiting  map[uint64]*arrival
	refusals []*arrival
	reported uint64        // the last refusal that a host was told of
	news     chan struct{} // closed and replaced at each arrival
}

// An arrival is a connection, or an attempt that was refused.
type arrival struct {
	serial uint64
	host   string
	port   uint16
	conn   *net.TCPConn
	expiry *time.Timer
}

// Start serves the tenant of a space.
func (s *Server) Start(ctx context.Context, space *space.Space, egress *pb.Egress) error {
	s.space, s.listeners, s.waiting, s.news = space, map[uint16]*net.TCPListener{}, map[uint64]*arrival{}, make(chan struct{})
	s.applied = new(pb.Egress)
	if err := s.startDNS(); err != nil {
		return err
	}
	_, err := s.Configure(ctx, &pb.ConfigureRequest{Egress: egress})
	return err
}

// listen makes the ports of the rules the only ones that take connections.
func (s *Server) listen(rules policy) error {
	for port, listener := range s.listeners {
		if !rules.hasPort(port) {
			listener.Close()
			delete(s.listeners, port)
		}
	}
	for _, rule := range rules {
		if port := uint16(rule.GetPort()); s.listeners[port] == nil {
			listener, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: int(port)})
			if err != nil {
				return err
			}
			s.listeners[port] = listener
			go s.accept(listener)
		}
	}
	if len(rules) > 0 && s.knocks == 0 {
		return s.watchKnocks()
	}
	return nil
}

func (s *Server) accept(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && !s.hold(conn) {
			reset(conn)
		}
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // if not, it is closed in the usual way
	conn.Close()
}

// hold keeps a connection for the host, if the rules allow it and there is room.
func (s *Server) hold(conn *net.TCPConn) bool {
	dialed, _ := conn.LocalAddr().(*net.TCPAddr)
	s.mu.Lock()
	defer s.mu.Unlock()
	a := &arrival{host: s.names.at(dialed.AddrPort().Addr().Unmap()), port: dialed.AddrPort().Port(), conn: conn}
	if !s.rules.allows(a.host, a.port) {
		s.refuse(a.host, a.port)
		return false
	}
	if len(s.waiting) >= maxWaiting {
		return false
	}
	s.announce(a)
	s.waiting[a.serial] = a
	a.expiry = time.AfterFunc(hostPatience, func() {
		if conn := s.Take(a.serial); conn != nil {
			reset(conn)
		}
	})
	return true
}

// refuse needs s.mu.
func (s *Server) refuse(host string, port uint16) {
	a := &arrival{host: host, port: port}
	s.announce(a)
	s.refusals = append(s.refusals[max(0, len(s.refusals)+1-maxRefusals):], a)
}

func (s *Server) announce(a *arrival) {
	s.serial++
	a.serial = s.serial
	close(s.news)
	s.news = make(chan struct{})
}

// Take hands over a waiting connection, or returns nil.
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
func (s *Server) Watch(_ *pb.WatchRequest, stream pb.EgressService_WatchServer) error {
	for told := uint64(0); ; {
		var batch []*pb.WatchResponse
		s.mu.Lock()
		for _, a := range s.refusals {
			if a.serial > s.reported {
				batch = append(batch, &pb.WatchResponse{Host: a.host, Port: uint32(a.port)})
			}
		}
		for _, serial := range slices.Sorted(maps.Keys(s.waiting)) {
			if a := s.waiting[serial]; serial > told {
				batch = append(batch, &pb.WatchResponse{Host: a.host, Port: uint32(a.port), Connection: serial})
			}
		}
		told, s.reported = s.serial, s.serial
		news := s.news
		s.mu.Unlock()

		for _, response := range batch {
			if err := stream.Send(response); err != nil {
				return err
			}
		}
		select {
		case <-news:
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}

// NoteRefusals returns a function that lists what has been refused from now on,
// as the rules that would have allowed it.
func (s *Server) NoteRefusals() func() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := s.serial
	return func() (rules []string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.readKnocks() // a call can end before the goroutine for that has run
		for _, a := range s.refusals {
			if rule := protocol.RuleFor(a.host, a.port); a.serial > since && rule != "" && !slices.Contains(rules, rule) && len(rules) < protocol.MaxEgressDenied {
				rules = append(rules, rule)
			}
		}
		return rules
	}
}
