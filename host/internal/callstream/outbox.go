package callstream

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An outbox holds what the client has to send to the guest: input, acknowledgements of output, and the terminal's size.
// It keeps state instead of messages, so that a new stream can send it all again.
type outbox struct {
	wakeSender  event // wakes send
	wakeReader  event // wakes readInput
	wakeWatcher event // wakes waitForPendingInput and inputUnused

	mu          sync.Mutex
	input       []byte // read from stdin, and not yet taken by the process
	inputOffset int64  // the offset of input[0]
	firstOffset int64  // the offset of stdin's first byte
	taken       int64  // the process has taken the input before this offset
	eof         bool   // stdin has ended
	eofSent     bool   // a stream has been connected since stdin ended
	connected   bool   // the guest has answered the current stream
	consumed    int64  // the output offset to acknowledge
	unacked     int    // the pieces of output delivered since consumed was set
	size        *pb.TerminalSize
}

// A cursor records how much of an outbox one stream has sent.
type cursor struct {
	input    int64
	eof      bool
	consumed int64
	size     *pb.TerminalSize
}

// An event wakes one waiting goroutine. If none is waiting, the next wait returns at once.
type event chan struct{}

func (e event) notify() {
	select {
	case e <- struct{}{}:
	default:
	}
}

// wait returns false if ctx ends first.
func (e event) wait(ctx context.Context) bool {
	select {
	case <-e:
		return true
	case <-ctx.Done():
		return false
	}
}

func newOutbox() *outbox {
	return &outbox{wakeSender: make(event, 1), wakeReader: make(event, 1), wakeWatcher: make(event, 1)}
}

// update applies a change under the lock, drops the input that the process has taken, and wakes all waiters.
func (o *outbox) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	// When a call is repeated under its ID, taken can be ahead of what has been read from stdin.
	if drop := min(o.taken-o.inputOffset, int64(len(o.input))); drop > 0 {
		o.input = o.input[drop:]
		o.inputOffset += drop
	}
	if o.eof && o.connected {
		o.eofSent = true
	}
	o.wakeWatcher.notify()
	o.wakeReader.notify()
	o.wakeSender.notify()
}

func (o *outbox) setInputTaken(offset int64)   { o.update(func() { o.taken = offset }) }
func (o *outbox) setConnected(connected bool)  { o.update(func() { o.connected = connected }) }
func (o *outbox) resize(size *pb.TerminalSize) { o.update(func() { o.size = size }) }

// ackDelay is how long the acknowledgement of one large piece of output waits for the next piece, to cover both.
// Each acknowledgement interrupts the process that is writing.
const ackDelay = 20 * time.Millisecond

// acknowledge records that the output before offset has been delivered.
// The guest is told only as often as the protocol requires to keep the output flowing.
func (o *outbox) acknowledge(offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unacked++
	switch due := o.unacked >= 1024 || offset-o.consumed >= protocol.Window/4; {
	case due && o.unacked > 1:
		o.setConsumed(offset)
	case due:
		time.AfterFunc(ackDelay, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.setConsumed(offset)
		})
	}
}

// setConsumed has the output before offset acknowledged, unless it has been. The caller holds o.mu.
func (o *outbox) setConsumed(offset int64) {
	if offset > o.consumed {
		o.consumed, o.unacked = offset, 0
		o.wakeSender.notify()
	}
}

// send keeps a stream up to date until the stream breaks.
// When ctx ends, it closes the client's side of the stream, which leaves the call.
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
		case <-o.wakeSender:
		case <-ctx.Done():
		case <-stream.Context().Done():
			return
		}
	}
	_ = stream.CloseSend()
}

// next returns the next request for a stream and advances its cursor. It returns nil if the stream is up to date.
func (o *outbox) next(sent *cursor) *pb.RunRequest {
	o.mu.Lock()
	defer o.mu.Unlock()
	sent.input = max(sent.input, o.inputOffset)
	unsent := o.input[sent.input-o.inputOffset:]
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
		sent.input += int64(len(input.Data))
		sent.eof = input.Eof
		return &pb.RunRequest{Request: &pb.RunRequest_Input{Input: input}}
	}
	return nil
}

// startInput starts a goroutine that reads stdin as the call's input from offset on.
// If a read fails, the goroutine calls fail, and the guest is never told that the input has ended.
func (o *outbox) startInput(ctx context.Context, stdin io.Reader, offset int64, fail func(error)) {
	o.update(func() {
		o.inputOffset = offset
		o.firstOffset = offset
	})
	go func() {
		if err := o.readInput(ctx, stdin); err != nil {
			fail(fmt.Errorf("read the call's input: %w", err))
		}
	}()
}

func (o *outbox) readInput(ctx context.Context, stdin io.Reader) error {
	buffer := make([]byte, protocol.MaxChunk)
	for ctx.Err() == nil {
		if !o.fitsWindow(len(buffer)) {
			o.wakeReader.wait(ctx)
			continue
		}
		n, err := stdin.Read(buffer)
		eof := err == io.EOF // a wrapped io.EOF is a failure
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !eof:
			return err
		}
		o.update(func() {
			o.input = append(o.input, buffer[:n]...)
			o.eof = eof
		})
		if eof {
			return nil
		}
	}
	return nil
}

// fitsWindow reports whether n more bytes of input can be sent before the process takes any.
func (o *outbox) fitsWindow(n int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	fromOtherClients := max(o.inputOffset-max(o.taken, 0), 0)
	return fromOtherClients+int64(len(o.input)+n) <= protocol.Window
}

// waitForPendingInput waits until there is input to send while no stream is connected, and returns true.
// It returns false once a stream is connected or ctx ends.
func (o *outbox) waitForPendingInput(ctx context.Context) bool {
	for {
		o.mu.Lock()
		connected := o.connected
		pending := len(o.input) > 0 || o.eof && !o.eofSent
		o.mu.Unlock()
		if connected || pending {
			return !connected
		}
		if !o.wakeWatcher.wait(ctx) {
			return false
		}
	}
}

// inputUnused reports whether stdin has data, of which the ended call took nothing.
// A read of stdin may block forever, so inputUnused waits only briefly for the first one.
func (o *outbox) inputUnused(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	for {
		o.mu.Lock()
		tookSome := o.taken > o.firstOffset
		pending := len(o.input) > 0
		eof := o.eof
		o.mu.Unlock()
		if tookSome || pending || eof || ctx.Err() != nil {
			return pending && !tookSome
		}
		o.wakeWatcher.wait(ctx)
	}
}
