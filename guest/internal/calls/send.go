//go:build linux

package calls

import (
	"context"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// maxRecentSends limits recentSends, which forgets its oldest sends first.
	maxRecentSends = 4096
	// maxWaitingInput limits the memory that waiting requests of SendInput hold, in bytes.
	maxWaitingInput = 32 << 20
	// requestOverhead is roughly what a waiting request holds apart from its data, in bytes.
	requestOverhead = 16 << 10
	// maxRequestID limits the length of the ID of a send or a signal.
	maxRequestID = 64
)

// A send is data that a client adds to a call's input in one piece, through one or more requests of SendInput.
// The call's mutex guards all fields.
type send struct {
	id         string
	cursor     inputCursor
	locksInput bool        // more parts are expected, so other writers must keep out
	requests   int         // how many requests for later parts are in progress
	graceTimer *time.Timer // unlocks the input if the next part does not come
}

// SendInput implements CallService.
func (s *Server) SendInput(ctx context.Context, part *pb.SendInputRequest) (*pb.SendInputResponse, error) {
	if err := checkPart(part); err != nil {
		return nil, err
	}
	// A repeat succeeds even if the call has ended since, perhaps because of this very input.
	if s.recentSends.has(part) {
		return &pb.SendInputResponse{}, nil
	}
	cost := int64(len(part.GetData()) + requestOverhead)
	defer s.waitingInput.Add(-cost)
	if s.waitingInput.Add(cost) > maxWaitingInput {
		return nil, errkind.Exhausted.Errorf("%d MiB of input are waiting for calls to read it, which is the limit", maxWaitingInput>>20)
	}
	c, err := s.findOrFail(key{id: string(part.GetId())}, 0)
	if err != nil {
		return nil, err
	}
	return &pb.SendInputResponse{}, c.addPart(ctx, part)
}

func checkPart(part *pb.SendInputRequest) error {
	switch {
	case part.GetRequestId() == "" || len(part.GetRequestId()) > maxRequestID:
		return errkind.Invalid.Errorf("input needs a request ID of 1 to %d bytes", maxRequestID)
	case len(part.GetData()) > protocol.MaxChunk:
		return errkind.Invalid.Errorf("a part of the input has %d bytes, and the limit is %d", len(part.GetData()), protocol.MaxChunk)
	case part.GetOffset() < 0 || part.GetOffset() > 1<<62:
		return errkind.Invalid.Errorf("offset %d is out of range", part.GetOffset())
	case part.GetEof() && part.GetMore():
		return errkind.Invalid.Errorf("no part can follow the end of the input")
	}
	return nil
}

// addPart waits until the call can take a part of a send, and queues the part.
func (c *call) addPart(ctx context.Context, part *pb.SendInputRequest) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	current := c.in.lastSend
	if current == nil || current.id != part.GetRequestId() {
		current = &send{id: part.GetRequestId()}
	}
	current.requests++
	defer c.endRequest(current)

	for {
		err := c.waitUntilRunning(ctx)
		if c.server.recentSends.has(part) {
			return nil // an earlier attempt was still in progress, and has succeeded
		}
		if err != nil {
			return err
		}
		last := c.in.lastSend
		locked := last != nil && last != current && last.locksInput
		if err := c.checkSendable(current, part, locked); err != nil || isEmpty(part) {
			c.in.unlock(current)
			return err
		}
		queued := c.in.bytesReceived - c.in.bytesFed
		if fits := len(part.GetData()) == 0 || queued+int64(len(part.GetData())) <= protocol.Window; fits && !locked {
			c.queuePart(current, part)
			return nil
		}
		if err := c.waitForChange(ctx); err != nil {
			return err
		}
	}
}

func isEmpty(part *pb.SendInputRequest) bool { return len(part.GetData()) == 0 && !part.GetEof() }

// checkSendable returns an error if waiting would not let the call take a part. If locked is set, another send
// has locked the input.
func (c *call) checkSendable(current *send, part *pb.SendInputRequest, locked bool) error {
	switch offset := part.GetOffset(); {
	case c.turn != nil:
		return errkind.Invalid.Errorf("the call is a turn; attach to it to add input")
	case part.GetEof() && c.terminal != nil:
		return errkind.Invalid.Errorf("a terminal's input can't be ended; type Ctrl-D instead")
	case offset > 0 && (c.in.lastSend != current || c.wouldInterleave(&current.cursor)):
		return errkind.Locked.Errorf("the call has had other input, or has restarted, in the middle of this input")
	case offset != current.cursor.nextOffset && !isEmpty(part):
		return errkind.Invalid.Errorf("input at offset %d does not continue from %d", offset, current.cursor.nextOffset)
	case locked:
		return nil
	}
	return c.checkWritable(&current.cursor)
}

// queuePart adds a part to the call's input. If more parts will follow, it locks the input for them.
func (c *call) queuePart(current *send, part *pb.SendInputRequest) {
	c.server.recentSends.add(part)
	c.queueInput(&current.cursor, part.GetData(), part.GetEof())
	c.in.lastSend, current.locksInput = current, true
	if !part.GetMore() {
		c.in.unlock(current)
	}
}

// endRequest gives a send that has locked the input clientGrace for its next request. The caller holds c.mu.
func (c *call) endRequest(current *send) {
	current.requests--
	if current.graceTimer != nil {
		current.graceTimer.Stop()
	}
	if current.locksInput {
		current.graceTimer = time.AfterFunc(clientGrace, func() {
			c.update(func() {
				if current.requests == 0 {
					c.in.unlock(current)
				}
			})
		})
	}
}

// unlock lets other clients write, if a send has kept them out.
func (in *input) unlock(current *send) {
	current.locksInput = false
	if in.activeCursor == &current.cursor {
		in.activeCursor = nil
	}
}

// recentSends remembers how much of each of the latest sends has been accepted, so that a part that is repeated after a
// lost connection is not queued twice. It outlasts the calls. Its mutex is taken last.
type recentSends struct {
	mu    sync.Mutex
	ends  map[string]int64 // by request ID, the endOf the last part that was accepted
	order []string         // the keys of ends, oldest first
}

// endOf returns the offset at which a part ends. The end of the input counts as one byte.
func endOf(part *pb.SendInputRequest) int64 {
	end := part.GetOffset() + int64(len(part.GetData()))
	if part.GetEof() {
		end++
	}
	return end
}

// has reports whether a part has been accepted before.
func (r *recentSends) has(part *pb.SendInputRequest) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !isEmpty(part) && endOf(part) <= r.ends[part.GetRequestId()]
}

func (r *recentSends) add(part *pb.SendInputRequest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ends == nil {
		r.ends = map[string]int64{}
	}
	if _, known := r.ends[part.GetRequestId()]; !known {
		r.order = append(r.order, part.GetRequestId())
	}
	r.ends[part.GetRequestId()] = endOf(part)
	if len(r.order) > maxRecentSends {
		delete(r.ends, r.order[0])
		r.order = r.order[1:]
	}
}
