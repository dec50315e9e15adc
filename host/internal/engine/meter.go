//go:build linux

package engine

import (
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/streamconn"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A meter adds up what a session uses. It takes no guest's word for anything.
type meter struct {
	mu         sync.Mutex
	usage      state.Usage
	unread     bool // the stored totals could not be read, and so must not be replaced
	lastEgress time.Time
}

// read counts the guest, if there is one, up to now.
func (m *meter) read(g *guest) state.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	if g != nil {
		m.usage.Count(state.Stretch{Started: g.Started, Awake: time.Since(g.Started), CPU: g.CPUTime()})
	}
	return m.usage
}

// saveUsage stores the session's totals, with its guest counted up to now.
func (s *session) saveUsage(g *guest) {
	if usage := s.meter.read(g); !s.engine.config.Throwaway && !s.meter.unread {
		s.warn(s.dir.SaveUsage(usage))
	}
}

func describeUsage(usage state.Usage, dir state.Dir) *pb.Usage {
	disk, memory := dir.Size()
	return &pb.Usage{
		Awake: durationpb.New(usage.Awake), Cpu: durationpb.New(usage.CPU),
		DiskBytes: disk + memory, SentBytes: usage.Sent, ReceivedBytes: usage.Received,
	}
}

func (m *meter) countEgress(sent, received int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Sent += int64(sent)
	m.usage.Received += int64(received)
	m.lastEgress = time.Now()
}

func (m *meter) quietFor() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.lastEgress)
}

// A meteredStream is a guest's connection to the outside.
type meteredStream struct {
	*streamconn.Conn
	meter *meter
}

var _ outbound.Stream = meteredStream{}

func (s meteredStream) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.meter.countEgress(n, 0)
	return n, err
}

func (s meteredStream) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.meter.countEgress(0, n)
	return n, err
}
