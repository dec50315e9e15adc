package host

import (
	"context"
	"errors"
	"io"
	"iter"
	"syscall"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An Event is the next thing that a call has to tell: some output, a gap in it, or last its result.
type Event struct {
	Offset int64  // counts the bytes of both streams that come before
	Data   []byte // from stdout, unless Stderr
	Stderr bool
	Lost   int64 // if not zero, this many bytes from Offset are no longer kept
	Result *Result
}

func eventOf(output *pb.Output) Event {
	return Event{Offset: output.GetOffset(), Data: output.GetData(), Stderr: output.GetStderr(), Lost: output.GetLost()}
}

// Next returns the offset from which to follow the call after this event.
func (e Event) Next() int64 { return e.Offset + int64(len(e.Data)) + e.Lost }

// A Gap is output that is no longer kept.
type Gap struct{ Offset, Length int64 }

// Follow yields the output of the call with an ID, from an offset, and then its result. The call may be
// running or long over. Following never slows it, so a follower that falls behind may meet a gap:
// a call keeps its first and last 4 MiB, and a session the newest 64 MiB of those.
//
// An error ends the sequence. If no call has the ID, it is [fs.ErrNotExist].
func (s *Session) Follow(ctx context.Context, id string, offset int64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		request := &pb.FollowRequest{Id: []byte(id), Offset: offset}
		for r, route := new(retry.Backoff), s.route(ctx, ""); ; route = patiently(s.route(ctx, "")) {
			began := time.Now()
			err := s.follow(route, request, r, func(event Event) bool { return yield(event, nil) })
			if err == nil {
				return
			}
			r.ResetIfLongLived(began)
			if err := r.Wait(ctx, err); err != nil {
				yield(Event{}, fail("follow a call in", s.name, err))
				return
			}
		}
	}
}

// follow follows a call over one stream, and keeps request ready for the next.
func (s *Session) follow(ctx context.Context, request *pb.FollowRequest, r *retry.Backoff, yield func(Event) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := s.calls().Follow(ctx, request)
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return errNoResult
		}
		if err != nil {
			return err
		}
		r.Reset()
		if request.Serial = response.GetSerial(); response.GetResponse() == nil {
			continue
		}
		output := response.GetOutput()
		event := eventOf(output)
		event.Offset, event.Result = request.GetOffset(), resultOf(response.GetResult())
		if event.Result == nil {
			if request.Offset, err = advance(event.Offset, output); err != nil {
				return err
			}
		}
		if !yield(event) || event.Result != nil {
			return nil
		}
	}
}

// Attach returns a Cmd that joins the call with an ID instead of starting one. It gets the call's output
// from the beginning, and its Stdin adds to the call's input. Only its streams may be set.
// If no call has the ID, Start gives [fs.ErrNotExist].
//
// Input that the call can't take is an error from Wait: [ErrLocked] while another Cmd that has written to it
// is attached, unless it has a terminal, and [fs.ErrInvalid] if its input has ended or it is a turn.
func (s *Session) Attach(ctx context.Context, id string) *Cmd {
	return &Cmd{ID: id, session: s, ctx: ctx, joins: true}
}

// Signal is [Cmd.Signal] for the call with an ID. If there is none, the error is [fs.ErrNotExist].
func (s *Session) Signal(ctx context.Context, id string, signal syscall.Signal) error {
	if id == "" { // which to the guest is a call without one, and long over
		return fail("signal a call in", s.name, errkind.NotFound.Errorf(`no call has the ID ""`))
	}
	_, err := retry.Do(s.route(ctx, ""), s.calls().Signal, &pb.SignalRequest{Id: []byte(id), Signal: int32(signal)})
	return fail("signal a call in", s.name, err)
}

// Kill kills every process of the call with an ID, even those that it left running when it ended.
// A service is not started again.
func (s *Session) Kill(ctx context.Context, id string) error {
	return s.Signal(ctx, id, syscall.SIGKILL)
}

// A Call is the record of a call with an ID, or of one run of a service.
type Call struct {
	ID      string
	Args    []string // cut to 256 bytes in all
	Service bool
	Turn    bool // of the harness; its one argument is its message
	Started time.Time
	Result  *Result // nil while it runs
}

// Calls yields the session's calls that have an ID, oldest first, fetching them a page at a time.
// An error ends the sequence.
func (s *Session) Calls(ctx context.Context) iter.Seq2[Call, error] {
	return func(yield func(Call, error) bool) {
		for request := new(pb.ListCallsRequest); ; {
			page, err := retry.Do(s.route(ctx, ""), s.calls().ListCalls, request)
			if err != nil {
				yield(Call{}, fail("list the calls of", s.name, err))
				return
			}
			for _, c := range page.GetCalls() {
				call := Call{ID: string(c.GetId()), Service: c.GetService(), Turn: c.GetTurn(), Started: c.GetStarted().AsTime(), Result: resultOf(c.GetResult())}
				for _, arg := range c.GetArgs() {
					call.Args = append(call.Args, string(arg))
				}
				if !yield(call, nil) {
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

// wake returns the identity of the session's current boot.
func (s *Session) wake(ctx context.Context) (string, error) {
	response, err := retry.Do(ctx, s.host.sessions.WakeSession, &pb.WakeSessionRequest{Name: s.name})
	return response.GetBoot(), err
}

// route returns a context whose RPCs go to the session's guest: to any boot of it, or only to one.
func (s *Session) route(ctx context.Context, boot string) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs(protocol.SessionHeader, s.name, protocol.BootHeader, boot))
}

// patiently returns a route whose RPCs wait for a paused session, rather than resume it.
func patiently(route context.Context) context.Context {
	return metadata.AppendToOutgoingContext(route, protocol.NoResumeHeader, "1")
}

func (s *Session) calls() pb.CallServiceClient { return pb.NewCallServiceClient(s.host.conn) }
