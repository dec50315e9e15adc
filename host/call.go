package host

import (
	"context"
	"crypto/rand"
	"iter"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/callstream"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// route returns the connection to the session's guest.
func (s *Session) route() route.Route {
	return route.Route{Server: s.host.conn, Session: s.name, Boots: s.host.boots}
}

// An Event is a piece of a call's output, a gap in that output, or the call's result, which comes last.
type Event struct {
	Offset int64   // how many bytes of stdout and stderr together come before this event
	Data   []byte  // the output
	Stderr bool    // whether Data is from stderr instead of stdout
	Lost   int64   // if not zero, this many bytes from Offset are no longer kept
	Result *Result // set in the last event only
}

func eventOf(output callstream.Output) Event {
	return Event{Offset: output.Offset, Data: output.Data, Stderr: output.Stderr, Lost: output.Lost}
}

// Next returns the offset from which to follow the call after this event.
func (e Event) Next() int64 { return e.Offset + int64(len(e.Data)) + e.Lost }

// A Gap is a range of output that is no longer kept.
type Gap struct{ Offset, Length int64 }

// Follow yields the output of the call with an ID, starting at an offset, and then its result.
// The call may be running or may have ended long ago.
//
// Following never slows a call, so a follower that falls behind may meet a gap.
// A call keeps the first and the last 4 MiB of its output, and a session keeps the newest 64 MiB of all that.
//
// An error ends the sequence. If no call has the ID, the error is [io/fs.ErrNotExist].
func (s *Session) Follow(ctx context.Context, id string, offset int64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		end := offset
		result, err := callstream.Follow(ctx, s.route(), id, offset, func(output callstream.Output) bool {
			end = output.End()
			return yield(eventOf(output), nil)
		})
		if err != nil {
			yield(Event{}, fail("follow a call in", s.name, err))
		} else if result != nil {
			yield(Event{Offset: end, Result: resultOf(result)}, nil)
		}
	}
}

// Attach returns a Cmd that joins the call with an ID instead of starting a new call. The Cmd gets the call's output
// from the beginning, and its Stdin adds to the call's input. Only its Stdin, Stdout and Stderr may be set.
// If no call has the ID, Start fails with [io/fs.ErrNotExist].
//
// Wait reports input that the call can't take. The error is [io/fs.ErrInvalid] if the call's input has ended.
// It is [ErrLocked] if another Cmd that has sent input is still attached, unless the call has a terminal or is a turn.
//
// For a turn, each line of Stdin goes to the harness at once, as further input. A line is up to 256 KiB of UTF-8.
func (s *Session) Attach(ctx context.Context, id string) *Cmd {
	return &Cmd{ID: id, session: s, ctx: ctx, joins: true}
}

// Signal is like [Cmd.Signal], for the call with an ID. If no call has the ID, the error is [io/fs.ErrNotExist].
func (s *Session) Signal(ctx context.Context, id string, signal syscall.Signal) error {
	// The guest would take an empty ID to mean a call without an ID that has ended, and would report success.
	if id == "" {
		return fail("signal a call in", s.name, errkind.NotFound.Errorf(`no call has the ID ""`))
	}
	_, err := retry.Do(ctx, pb.NewCallServiceClient(s.route()).Signal, &pb.SignalRequest{Id: []byte(id), Signal: int32(signal), RequestId: rand.Text()})
	return fail("signal a call in", s.name, err)
}

// Kill kills every process of the call with an ID, including those that the call left running when it ended.
// A service that is killed is not started again.
func (s *Session) Kill(ctx context.Context, id string) error {
	return s.Signal(ctx, id, syscall.SIGKILL)
}

// SendInput adds data to the input of the running call with an ID, without attaching to the call. The call needs an open
// input, as from [Cmd.OpenStdin], or a terminal, on which the data is typed.
//
// SendInput returns once the guest has accepted all the data. The guest holds up to 1 MiB that the process has not read,
// and beyond that SendInput waits. The data arrives once, and in one piece: concurrent calls of SendInput take turns.
// Only keys that an attached Cmd types on a terminal can come between its parts of 256 KiB.
// After an error, the process may have got the start of the data.
//
// The error is [io/fs.ErrNotExist] if no call has the ID or the call has ended, and [io/fs.ErrInvalid] if the call's
// input is not open or the call is a turn. It is [ErrLocked] if a Cmd that has sent input is still attached, unless the
// call has a terminal. It is [ErrExhausted] if 32 MiB of input are already waiting for the session's calls.
func (s *Session) SendInput(ctx context.Context, id string, data []byte) error {
	return fail("send input to a call in", s.name, callstream.SendInput(ctx, s.route(), id, data))
}

// CloseInput ends the input of the running call with an ID. The process reads end-of-file after the input so far.
// The errors are those of [Session.SendInput]. For a call with a terminal the error is [io/fs.ErrInvalid]; send Ctrl-D instead.
func (s *Session) CloseInput(ctx context.Context, id string) error {
	request := &pb.SendInputRequest{Id: []byte(id), RequestId: rand.Text(), Eof: true}
	_, err := retry.Do(ctx, pb.NewCallServiceClient(s.route()).SendInput, request)
	return fail("close the input of a call in", s.name, err)
}

// Resize changes the size of the terminal of the running call with an ID. The error is [io/fs.ErrNotExist] if no call
// has the ID or the call has ended, and [io/fs.ErrInvalid] if the call has no terminal.
func (s *Session) Resize(ctx context.Context, id string, size TerminalSize) error {
	_, err := retry.Do(ctx, pb.NewCallServiceClient(s.route()).Resize, &pb.ResizeRequest{Id: []byte(id), Size: size.proto()})
	return fail("resize a terminal in", s.name, err)
}
