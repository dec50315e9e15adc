//go:build linux

// Package calls is the guest's CallService: it runs commands and streams them to their clients.
package calls

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxRunning = 256
	// maxAbandoned is how many calls without an ID are remembered after their client was lost.
	maxAbandoned = 4096
)

// A key names a call: by its ID if it has one, and else by its client's token.
type key struct{ id, token string }

func keyOf(id, token []byte) key {
	if len(id) > 0 {
		return key{id: string(id)}
	}
	return key{token: string(token)}
}

// Server holds this boot's calls.
type Server struct {
	pb.UnimplementedCallServiceServer
	namespaces   *tenantns.Namespaces
	records      *records.Store
	harness      *harness // nil if the session has none
	noteRefusals func() (sinceThen func() []string)
	excusedUntil atomic.Pointer[time.Time] // before then, no client counts as gone
	timeout      atomic.Int64
	stopped      chan struct{}  // closed by Interrupt
	work         sync.WaitGroup // the calls that have no result yet

	mu        sync.Mutex
	live      map[key]*call // those with a process, a leftover or a client
	abandoned []key         // so that a client that comes back late can't start one again
	running   int           // not counting services
	lastEnded time.Time
	stopping  error // what new requests get, once Interrupt has been called
}

// NewServer returns a Server that can be registered, but not used before Start.
// It calls noteRefusals as each call starts, to learn what egress is refused while that runs.
func NewServer(noteRefusals func() (sinceThen func() []string)) *Server {
	return &Server{noteRefusals: noteRefusals, stopped: make(chan struct{}), live: map[key]*call{}}
}

// Start gives the server a place to run calls and a directory for their records, and starts the services.
// It calls diskFailed if the disk loses a write.
func (s *Server) Start(namespaces *tenantns.Namespaces, recordsDir string, diskFailed func(error)) (err error) {
	if s.records, err = records.Open(recordsDir); err != nil {
		return err
	}
	s.records.OnFailure = diskFailed
	s.namespaces, s.lastEnded = namespaces, time.Now()
	s.startServices()
	return nil
}

// SetTimeout sets that of the calls that have none of their own, and start from now on.
func (s *Server) SetTimeout(timeout time.Duration) { s.timeout.Store(int64(timeout)) }

// Idle returns the time since the last call ended, or zero while one runs. Services don't count.
func (s *Server) Idle() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running > 0 {
		return 0
	}
	return time.Since(s.lastEnded)
}

// Interrupt refuses new calls, and makes cause the result of those that end from now on.
func (s *Server) Interrupt(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopping = errkind.Interrupted.Errorf("%v", cause)
	close(s.stopped)
	for _, c := range s.live {
		c.interrupt(cause)
	}
}

// orStopping returns err, unless the server is stopping. Then the records may be closed,
// and the client is told to ask the next boot.
func (s *Server) orStopping(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.stopping, err)
}

// Close waits for the calls' results, and gives their clients a moment to collect them.
func (s *Server) Close() {
	s.mu.Lock()
	live := slices.Collect(maps.Values(s.live))
	s.mu.Unlock()
	for _, c := range live {
		c.kill(tenantns.ErrStopped) // which also gives up on a process that SIGKILL can't end
	}
	s.work.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	for _, c := range live {
		c.waitUntil(ctx, func() bool { return c.streams == 0 })
	}
	s.records.Close()
}

// join attaches a client to the call that start names, starting it if it is new.
func (s *Server) join(start *pb.Start) (*call, *client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k, command := keyOf(start.GetId(), start.GetToken()), start.GetCommand()
	old, err := s.find(k, start.GetSerial())
	if err != nil {
		return nil, nil, err
	}
	if old != nil {
		if isSame, err := old.matches(start); err != nil {
			return nil, nil, err
		} else if isSame {
			if s.live[k] == nil && old.in.original != nil && !old.service {
				s.live[k] = old // so that a retry's input is still compared if its stream breaks
			}
			return old, old.attach(start), nil
		}
	}
	switch {
	case command == nil || start.GetSerial() != 0:
		return nil, nil, errNoCall(k)
	case s.stopping != nil:
		return nil, nil, s.stopping
	case slices.Contains(s.abandoned, k):
		return nil, nil, errkind.Interrupted.Errorf("the call was killed because its caller was away for over %v", clientGrace)
	case command.Message != nil && s.harness == nil:
		return nil, nil, errkind.Invalid.Errorf("the session has no harness; give its spec one, which starts at the next cold boot")
	case s.running >= maxRunning:
		return nil, nil, errkind.Exhausted.Errorf("%d calls are running, which is the limit; wait for one or kill one", maxRunning)
	}
	c := newCall(s, k)
	c.replaces, c.onTrial = old, command.GetService()
	client := c.attach(start)
	return s.launch(c, command), client, nil
}

// matches reports whether start joins this call. If not, it replaces it, as only a service can.
func (c *call) matches(start *pb.Start) (bool, error) {
	command := start.GetCommand()
	if c.key.id == "" || command == nil {
		return true, nil
	}
	same := c.service == command.GetService() && c.fingerprint == records.FingerprintOf(command)
	if c.service && command.GetService() && start.GetSerial() == 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		return same && !c.exited, nil
	}
	if !same {
		return false, errkind.IDConflict.Errorf(
			"the ID %q belongs to a call with other arguments, environment, directory, user, shell or message; give each call its own", c.key.id)
	}
	return true, nil
}

// launch runs a new call, and returns it. The caller holds s.mu.
func (s *Server) launch(c *call, command *pb.Command) *call {
	if c.key.id != "" {
		c.fingerprint = records.FingerprintOf(command)
	}
	if c.service = command.GetService(); !c.service {
		s.running++
	}
	c.in.prepare(command)
	s.live[c.key] = c
	s.work.Add(1)
	c.refused = s.noteRefusals()
	if command.Message != nil {
		s.harness.queue(c, command)
	} else {
		go c.run(command)
	}
	return c
}

// ended notes that a call has its result.
func (s *Server) ended(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.service {
		s.running--
		s.lastEnded = time.Now()
	}
	s.work.Done()
}

// forgetIfDone drops a call that has neither a process nor a client.
func (s *Server) forgetIfDone(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.released || len(c.clients) > 0 || s.live[c.key] != c {
		return
	}
	delete(s.live, c.key)
	if c.abandoned {
		s.abandoned = append(s.abandoned[max(0, len(s.abandoned)+1-maxAbandoned):], c.key)
	}
}
