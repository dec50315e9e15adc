package host

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An outbox holds what a Cmd has to tell its call, in a form that a new stream can tell again.
type outbox struct {
	news chan struct{} // wakes send
	room chan struct{} // wakes readInput
	read chan struct{} // wakes awaitInput and cameTooLate
	once sync.Once

	mu       sync.Mutex
	input    []byte // read from Stdin, and not yet taken by the process
	base     int64  // the offset of input
	first    int64  // the offset of Stdin's first byte
	taken    int64
	eof      bool
	live     bool  // the guest has answered the current stream
	eofTold  bool  // there has been such a stream since eof was set
	consumed int64 // the output offset to acknowledge
	unacked  int   // messages of output since consumed was set
	size     *pb.TerminalSize
}

// A cursor is how much of an outbox one stream has sent.
type cursor struct {
	input    int64
	eof      bool
	consumed int64
	size     *pb.TerminalSize
}

func newOutbox() *outbox {
	return &outbox{news: make(chan struct{}, 1), room: make(chan struct{}, 1), read: make(chan struct{}, 1)}
}

func (o *outbox) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	// A call that is started again under its ID may have taken input that is yet to be read here.
	if drop := min(o.taken-o.base, int64(len(o.input))); drop > 0 {
		o.input, o.base = o.input[drop:], o.base+drop
	}
	o.eofTold = o.eofTold || o.eof && o.live
	nudge(o.read)
	nudge(o.room)
	nudge(o.news)
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// send keeps a stream up to date until it breaks. When ctx ends, it leaves the call.
func (o *outbox) send(ctx context.Context, stream pb.CallService_RunClient) {
	var sent cursor
	for ctx.Err() == nil {
		if request := o.next(&sent); request != nil {
			if stream.Send(request) != nil {
				return
			}
			continue
		}
		select {
		case <-o.news:
		case <-ctx.Done():
		case <-stream.Context().Done():
			return
		}
	}
	_ = stream.CloseSend()
}

// next returns something that a stream has yet to send, or nil.
func (o *outbox) next(sent *cursor) *pb.RunRequest {
	o.mu.Lock()
	defer o.mu.Unlock()
	sent.input = max(sent.input, o.base)
	unsent := o.input[sent.input-o.base:]
	switch {
	case sent.consumed < o.consumed:
		sent.consumed = o.consumed
		return &pb.RunRequest{Request: &pb.RunRequest_Consumed{Consumed: o.consumed}}
	case sent.size != o.size:
		sent.size = o.size
		return &pb.RunRequest{Request: &pb.RunRequest_Resize{Resize: o.size}}
	case len(unsent) > 0 || o.eof && !sent.eof:
		input := &pb.Input{Offset: sent.input, Data: unsent[:min(len(unsent), protocol.MaxChunk)]}
		input.Eof = o.eof && len(input.Data) == len(unsent)
		sent.input, sent.eof = sent.input+int64(len(input.Data)), input.Eof
		return &pb.RunRequest{Request: &pb.RunRequest_Input{Input: input}}
	}
	return nil
}

// outputConsumed acknowledges output, as seldom as keeps it flowing.
func (o *outbox) outputConsumed(offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unacked++; o.unacked >= 1024 || offset-o.consumed >= protocol.Window/4 {
		o.consumed, o.unacked = offset, 0
		nudge(o.news)
	}
}

func (o *outbox) inputTaken(offset int64) { o.update(func() { o.taken = offset }) }

func (o *outbox) setLive(live bool) { o.update(func() { o.live = live }) }

// awaitInput reports whether, before a stream is live or ctx ends, there is input that the process has yet to get.
func (o *outbox) awaitInput(ctx context.Context) bool {
	for {
		o.mu.Lock()
		live, waiting := o.live, len(o.input) > 0 || o.eof && !o.eofTold
		o.mu.Unlock()
		if live || waiting {
			return !live
		}
		select {
		case <-o.read:
		case <-ctx.Done():
			return false
		}
	}
}

func (o *outbox) resize(size *pb.TerminalSize) { o.update(func() { o.size = size }) }

// startInput starts reading stdin, if there is one, as the call's input from an offset.
// Only its first use counts. If a read fails, it calls failed, and the input stays without an end.
func (o *outbox) startInput(ctx context.Context, stdin io.Reader, offset int64, failed func(error)) {
	if stdin != nil {
		o.once.Do(func() {
			o.update(func() { o.base, o.first = offset, offset })
			go func() {
				if err := o.readInput(ctx, stdin); err != nil {
					failed(fmt.Errorf("read the call's input: %w", err))
				}
			}()
		})
	}
}

func (o *outbox) readInput(ctx context.Context, stdin io.Reader) error {
	buffer := make([]byte, protocol.MaxChunk)
	for ctx.Err() == nil {
		o.mu.Lock()
		earlier := max(o.base-max(o.taken, 0), 0) // what other clients sent, and the process has yet to take
		full := earlier+int64(len(o.input)+len(buffer)) > protocol.Window
		o.mu.Unlock()
		if full {
			select {
			case <-o.room:
			case <-ctx.Done():
			}
			continue
		}
		n, err := stdin.Read(buffer)
		eof := err == io.EOF // one that is wrapped tells of a failure
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !eof:
			return err
		}
		o.update(func() { o.input, o.eof = append(o.input, buffer[:n]...), eof })
		if eof {
			return nil
		}
	}
	return nil
}

// cameTooLate reports whether a call that has ended took none of the input, though there is some.
// Stdin may block for good, so it has only a moment to show that.
func (o *outbox) cameTooLate(ctx context.Context) bool {
	const moment = 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, moment)
	defer cancel()
	for {
		o.mu.Lock()
		taken, waiting, eof := o.taken > o.first, len(o.input) > 0, o.eof
		o.mu.Unlock()
		if taken || waiting || eof || ctx.Err() != nil {
			return waiting && !taken
		}
		select {
		case <-o.read:
		case <-ctx.Done():
		}
	}
}
