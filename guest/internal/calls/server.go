//go:build linux

// Package calls is the guest's CallService. It runs commands, and streams their input and output.
//
// # The path of a call
//
// A client opens a Run stream and sends a Start. From there:
//
//   - [Server.Run] (client.go) calls attachOrStart (server.go). That attaches the client to the call with
//     the same key, or launches a new call. So a retry never runs a command twice.
//   - call.run (call.go) is the call's own goroutine. If the call has an ID, run first records it on disk
//     (recorded.go). Then it calls [tenantns.Namespaces.Exec]. That sends a wire.Exec to a launcher
//     process in the tenant's namespaces (package tenant), which forks the program.
//   - While the program runs, pumpOutput (pump.go) copies its stdout and stderr into the call's output
//     (output.go), and feedInput (input.go) copies the call's input to its stdin. Input comes from
//     the streams, or from [Server.SendInput] (send.go).
//   - Each stream has two goroutines (client.go). receive takes the client's input (cursor.go) and
//     acknowledgements. send sends the output, and then the result.
//   - When the program exits, the call builds its result (result.go). If the call has an ID, the disk is
//     flushed and the result is recorded before any client sees it.
//
// # Kinds of call
//
// A call with an ID outlives its clients, and can be found again in a later boot. A call without an ID is
// known by its client's token, and is killed if that client detaches. A service (service.go) is a call that
// starts again at each boot. A turn (turn.go) has no process of its own: it sends one message to the
// session's harness, and its output is the harness's answer. Each of these is reported to the host
// (report.go). An undo (undo.go) ends all other calls, and leaves only a record.
//
// # Locks
//
// Server.undoing is taken first. Server.mu is taken before call.mu, and a turn's before the harness's.
// Goroutines that share a call change it with call.update, and wait for
// changes with call.wait.
package calls

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/guest/internal/checkpoints"
	"github.com/waxvm/waxvm/guest/internal/harness"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/reports"
	"github.com/waxvm/waxvm/guest/internal/shell"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// maxRunning limits the calls that run at once, not counting services.
	maxRunning = 256
	// maxExpiredKeys limits Server.expiredKeys, which forgets its oldest keys first.
	maxExpiredKeys = 4096
	// maxRefusals limits Server.refusals in the same way.
	maxRefusals = 256
)

// A key identifies a call: by its ID if it has one, and otherwise by its client's token.
type key struct {
	id, token string
	harness   bool // the call is the harness, which has neither an ID nor a token
}

func keyOf(id, token []byte) key {
	if len(id) > 0 {
		return key{id: string(id)}
	}
	return key{token: string(token)}
}

// A refusal is why a client's input to a call was refused.
type refusal struct {
	key   key
	token string
	err   error
}

// Server implements CallService. It holds the calls of this boot.
type Server struct {
	pb.UnimplementedCallServiceServer
	namespaces    *tenantns.Namespaces
	records       *records.Store
	checkpoints   *checkpoints.Keeper
	shells        *shell.Shells
	trackRefusals func() (refusedSince func() []string)
	reports       *reports.Outbox

	harness *harness.Supervisor[*harnessRun] // nil if the session has no harness
	turns   harness.Queue

	defaultTimeout   atomic.Int64              // a time.Duration
	keepClientsUntil atomic.Pointer[time.Time] // no disconnected client expires before this time
	shutdownBegan    chan struct{}             // closed by BeginShutdown
	pendingResults   sync.WaitGroup            // counts the calls that have no result yet

	recentSends  recentSends
	waitingInput atomic.Int64 // the memory that SendInput's requests hold, in bytes

	undoing sync.RWMutex // is locked during an undo, and read-locked to launch a call or the harness

	mu          sync.Mutex
	live        map[key]*call // the calls that still have a process or a client
	expiredKeys []key         // of calls without an ID whose client expired, so that a late retry does not run them again
	refusals    []refusal     // so that a client that has lost its refusal gets it again when it reconnects
	running     int           // how many calls have no result yet, not counting services
	lastEnded   time.Time
	shutdownErr error // the error for new calls, set by BeginShutdown
}

// NewServer returns a Server that can be registered, but not used before Start. The server calls
// trackRefusals as each call starts, to learn which egress is refused while the call runs.
func NewServer(trackRefusals func() (refusedSince func() []string), outbox *reports.Outbox) *Server {
	return &Server{trackRefusals: trackRefusals, reports: outbox, shutdownBegan: make(chan struct{}), live: map[key]*call{}}
}

// Start readies the server for calls. Close will close the records and the checkpoints.
func (s *Server) Start(namespaces *tenantns.Namespaces, store *records.Store, keeper *checkpoints.Keeper) (err error) {
	s.namespaces, s.records, s.checkpoints = namespaces, store, keeper
	if s.shells, err = shell.New(s.records, namespaces); err != nil {
		return err
	}
	s.lastEnded = time.Now()
	return nil
}

// SetTimeout sets the timeout for later calls that have none of their own.
func (s *Server) SetTimeout(timeout time.Duration) { s.defaultTimeout.Store(int64(timeout)) }

// Idle returns the time since the last call ended, or zero while a call is running. Services don't count.
func (s *Server) Idle() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running > 0 {
		return 0
	}
	return time.Since(s.lastEnded)
}

// BeginShutdown makes the server refuse new calls. Running calls will end as interrupted, with cause
// as the reason. BeginShutdown does not kill them. It may be called only once.
func (s *Server) BeginShutdown(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shutdownErr = errkind.Interrupted.Errorf("%v", cause)
	close(s.shutdownBegan)
	for _, c := range s.live {
		c.interrupt(cause)
	}
}

// preferShutdownErr returns err, unless a shutdown has begun. During a shutdown, err may only mean that the
// records are closed, so preferShutdownErr returns an error that makes the client retry in the next boot.
func (s *Server) preferShutdownErr(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.shutdownErr, err)
}

// Close kills the remaining calls, waits for their results, and gives clients two seconds to collect those.
// Call BeginShutdown first.
func (s *Server) Close() {
	s.mu.Lock()
	live := slices.Collect(maps.Values(s.live))
	s.mu.Unlock()
	for _, c := range live {
		c.kill(tenantns.ErrStopped) // this ends the call even if SIGKILL can't end its process
	}
	s.pendingResults.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	for _, c := range live {
		c.wait(ctx, func() bool { return c.streams == 0 })
	}
	s.checkpoints.Close()
	s.records.Close()
}

// attachOrStart attaches a client to the call that start names. If there is no such call, it launches one.
func (s *Server) attachOrStart(start *pb.Start) (*call, *client, error) {
	s.undoing.RLock()
	defer s.undoing.RUnlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	k, command := keyOf(start.GetId(), start.GetToken()), start.GetCommand()
	for _, r := range s.refusals {
		if r.key == k && r.token == string(start.GetToken()) {
			return nil, nil, r.err
		}
	}
	old, err := s.find(k, start.GetSerial())
	if err != nil {
		return nil, nil, err
	}
	if old != nil {
		switch old.actionFor(start) {
		case actionAttach:
			// A retry's input is compared with the recorded input. Keeping the call live lets that
			// comparison continue if the client reconnects.
			if s.live[k] == nil && old.in.originalDigest != nil && !old.service {
				s.live[k] = old
			}
			return old, old.attach(start), nil
		case actionConflict:
			return nil, nil, errkind.IDConflict.Errorf(
				"the ID %q belongs to a call with other arguments, environment, directory, user, shell or message; give each call its own", k.id)
		case actionReplace: // the new call below kills the old call before it starts
		}
	}
	switch {
	case command == nil || start.GetSerial() != 0: // the client only wants to attach or reconnect
		return nil, nil, errNoCall(k)
	case s.shutdownErr != nil:
		return nil, nil, s.shutdownErr
	case slices.Contains(s.expiredKeys, k):
		return nil, nil, errkind.Interrupted.Errorf("the call was killed because its caller was away for over %v", clientGrace)
	case command.Message != nil && s.harness == nil:
		return nil, nil, errkind.Invalid.Errorf("the session has no harness; give its spec one, which starts at the next cold boot")
	case s.running >= maxRunning:
		return nil, nil, errkind.Exhausted.Errorf("%d calls are running, which is the limit; wait for one or kill one", maxRunning)
	}
	c := newCall(s, k)
	c.replaces = old
	c.disableIfStartFails = command.GetService()
	client := c.attach(start)
	return s.launch(c, command), client, nil
}

// A startAction is what to do with a Start whose key already belongs to a call.
type startAction int

const (
	actionAttach   startAction = iota // the Start refers to that call
	actionReplace                     // the Start asks for a new run of that service
	actionConflict                    // the Start reuses the call's ID for another command
)

// actionFor decides what to do with a Start that has this call's key.
func (c *call) actionFor(start *pb.Start) startAction {
	command := start.GetCommand()
	if c.key.id == "" || command == nil {
		return actionAttach
	}
	sameCommand := c.service == command.GetService() && c.fingerprint == records.FingerprintOf(command)
	startsService := c.service && command.GetService() && start.GetSerial() == 0
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case startsService && (!sameCommand || c.exited):
		return actionReplace
	case sameCommand:
		return actionAttach
	default:
		return actionConflict
	}
}

// launch starts a new call in its own goroutine, and returns the call. The caller holds s.mu.
func (s *Server) launch(c *call, command *pb.Command) *call {
	if c.key.id != "" {
		c.fingerprint, c.command = records.FingerprintOf(command), command
	}
	c.service, c.restartable, c.port = command.GetService(), command.GetRestart(), uint16(command.GetPort())
	if !c.service {
		s.running++
	}
	c.in.prepare(command)
	s.live[c.key] = c
	s.pendingResults.Add(1)
	c.egressDenied = s.trackRefusals()
	if command.Message != nil {
		c.turn = newTurn(c)
		s.turns.Add(func(ready <-chan struct{}) { c.turn.run(command, ready) })
	} else {
		goReused(func() { c.run(command) })
	}
	return c
}

// callEnded updates the server's counts when a call gets its result.
func (s *Server) callEnded(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.service {
		s.running--
		s.lastEnded = time.Now()
	}
	s.pendingResults.Done()
}

// forgetIfDone removes a call from s.live once it has neither a process nor a client.
func (s *Server) forgetIfDone(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.processesGone || len(c.clients) > 0 || s.live[c.key] != c {
		return
	}
	delete(s.live, c.key)
	if c.clientExpired {
		s.expiredKeys = append(s.expiredKeys[max(0, len(s.expiredKeys)+1-maxExpiredKeys):], c.key)
	}
}
