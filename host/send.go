package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
)

// Send gives the session's harness a message, waking the session if need be, and yields the turn: the
// harness's output until it says that it is done, and then a result. The text is up to 1 MiB of UTF-8.
//
// A turn follows the rules of a call with an ID. Its message is on record at once, and is delivered at most
// once, after those sent before it. Sending the same ID again replays it, [Session.Follow] resumes it from any
// offset, and stopping early only detaches. [Session.Signal] reaches the harness, and [Session.Kill] ends the
// turn by killing the harness. With an empty id, the turn gets a random one, which only [Session.Calls] shows.
//
// An error ends the sequence. If the harness crashed, that is an [*ExitError], whose event has the result.
// So has the event of [ErrOutputLost], which ends a replay that had a gap.
func (s *Session) Send(ctx context.Context, id, text string) iter.Seq2[Event, error] {
	id = cmp.Or(id, rand.Text())
	return func(yield func(Event, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		events := make(chan Event)
		cmd := &Cmd{ID: id, session: s, ctx: ctx, message: &text}
		cmd.onOutput = func(output Event) {
			select {
			case events <- output:
			case <-ctx.Done():
			}
		}
		var err error
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			err = cmd.Run()
		}()
		for offset := int64(0); ; {
			select {
			case event := <-events:
				if offset = event.Next(); !yield(event, nil) {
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
