package host

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Call is the record of a call with an ID, of one run of a service, or of an undo.
type Call struct {
	ID      string
	Args    []string // truncated to 256 bytes in all, or to 4 KiB for a shell's script; but see Env
	Service bool
	Turn    bool // whether it is a turn of the harness; its only argument is then the message
	Started time.Time
	Result  *Result // nil while the call runs

	// Undoes is set if the record is that of a [Session.Undo]. It is the ID of the call that the undo went back to before.
	Undoes string
	// HasCheckpoint reports whether [Session.Diff] and [Session.Undo] can still name the call.
	HasCheckpoint bool

	// PID is the ID of the main process, as the session's own processes see it. Each boot uses the same PIDs again.
	// It is zero for a turn, for a call that did not start or whose VM died, and if an older waxvm ran the call.
	PID int

	// These are as in the call's [Cmd], and are never stored. Only [Session.RunningCalls] and [Session.CallByPID]
	// set them, for a call that is running. Args is then whole too. Args and Env take up to 1 MiB together.
	Env      []string
	Dir      string
	Terminal bool
}

func callOf(c *pb.Call) Call {
	return Call{
		ID:       string(c.GetId()),
		Args:     rpc.Strings(c.GetArgs()),
		Service:  c.GetService(),
		Turn:     c.GetTurn(),
		Started:  c.GetStarted().AsTime(),
		Result:   resultOf(c.GetResult()),
		PID:      int(max(c.GetPid(), 0)),
		Env:      rpc.Strings(c.GetEnv()),
		Dir:      string(c.GetDir()),
		Terminal: c.GetTerminal(),

		Undoes:        string(c.GetUndoes()),
		HasCheckpoint: c.GetHasCheckpoint(),
	}
}

// Calls yields the session's calls that have an ID, oldest first. It fetches them a page at a time.
// An error ends the sequence.
func (s *Session) Calls(ctx context.Context) iter.Seq2[Call, error] { return s.calls(ctx, false) }

// RunningCalls is like [Session.Calls], but yields only the calls that have started and have no result yet.
// Those include services and queued turns. Its cost does not depend on how many calls have ended.
func (s *Session) RunningCalls(ctx context.Context) iter.Seq2[Call, error] { return s.calls(ctx, true) }

func (s *Session) calls(ctx context.Context, running bool) iter.Seq2[Call, error] {
	return func(yield func(Call, error) bool) {
		request := &pb.ListCallsRequest{Running: running}
		for {
			page, err := s.listCalls(ctx, request)
			if err != nil {
				yield(Call{}, fail("list the calls of", s.name, err))
				return
			}
			for _, call := range page.GetCalls() {
				if !yield(callOf(call), nil) {
					return
				}
			}
			if page.GetNext() <= request.GetAfter() || len(page.GetCalls()) == 0 {
				return
			}
			request.After = page.GetNext()
		}
	}
}

// CallByPID returns the running call with an ID whose main process has a PID. If there is none, it returns the newest
// call that had the PID, among the session's last 1000 calls with an ID. That call may be from an earlier boot.
// If there is no such call either, the error is [io/fs.ErrNotExist].
func (s *Session) CallByPID(ctx context.Context, pid int) (Call, error) {
	const op = "find a call in"
	if pid > 0 && pid <= math.MaxInt32 {
		page, err := s.listCalls(ctx, &pb.ListCallsRequest{Pid: int32(pid)})
		if err != nil {
			return Call{}, fail(op, s.name, err)
		}
		if calls := page.GetCalls(); len(calls) > 0 {
			return callOf(calls[0]), nil
		}
	}
	return Call{}, fail(op, s.name, errkind.NotFound.Errorf("no call has the PID %d", pid))
}

// listCalls fetches one page. It fails if the guest has ignored the request's filter.
func (s *Session) listCalls(ctx context.Context, request *pb.ListCallsRequest) (*pb.ListCallsResponse, error) {
	page, err := retry.Do(ctx, pb.NewCallServiceClient(s.route()).ListCalls, request)
	if err == nil && (request.GetRunning() || request.GetPid() != 0) && !page.GetFiltered() {
		return nil, hosterr.OlderGuest("search its calls; put the session to sleep")
	}
	return page, err
}
