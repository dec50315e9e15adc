package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/callstream"
	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Send gives the session's harness a message of up to 1 MiB of UTF-8, and wakes the session if necessary.
// It yields the turn: the harness's output until the harness says that it is done, and then a result.
//
// A turn follows the rules of a call with an ID. Its message is recorded at once, and is delivered at most once,
// after the messages sent before it. Sending the same ID again replays the turn, and [Session.Follow] resumes it
// from any offset. Stopping early only detaches from it. [Session.Attach] adds input to it, [Session.Interrupt] stops it,
// [Session.Signal] reaches the harness, and [Session.Kill] kills the harness. If id is empty, the turn gets a random ID,
// which only [Session.Calls] shows.
//
// An error ends the sequence. It is an [*ExitError] if the turn failed or was interrupted, and [ErrOutputLost] after
// a replay that had a gap. In both cases, the event that comes with the error has the result.
func (s *Session) Send(ctx context.Context, id, text string) iter.Seq2[Event, error] {
	id = cmp.Or(id, rand.Text())
	return func(yield func(Event, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		outputs := make(chan callstream.Output)
		cmd := &Cmd{ID: id, session: s, ctx: ctx, message: &text}
		cmd.onOutput = func(output callstream.Output) {
			select {
			case outputs <- output:
			case <-ctx.Done():
			}
		}
		var err error
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			err = cmd.Run()
		}()

		var offset int64
		for {
			select {
			case output := <-outputs:
				offset = output.End()
				if !yield(eventOf(output), nil) {
					cancel()
					<-ended
					return
				}
			case <-ended:
				yield(Event{Offset: offset, Result: cmd.Result}, err)
				return
			}
		}
	}
}

// Interrupt stops the turn with an ID, and returns once the turn has ended. The turn's outcome is [Interrupted].
//
// The harness's main process gets SIGINT. If the turn has not ended after grace, that process is killed along with what
// it has started during the turn, and the harness restarts. Zero means 10 seconds. What earlier turns left running,
// such as a dev server, is not killed either way.
//
// A turn that is still queued is withdrawn, and one that has ended stays as it is.
// If the call is not a turn, the error is [io/fs.ErrInvalid].
func (s *Session) Interrupt(ctx context.Context, id string, grace time.Duration) error {
	_, err := retry.Do(ctx, pb.NewCallServiceClient(s.route()).Interrupt, &pb.InterruptRequest{Id: []byte(id), Grace: durationpb.New(grace)})
	return fail("interrupt a turn in", s.name, err)
}
