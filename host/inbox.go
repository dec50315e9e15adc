package host

import (
	"sync"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxInbox is more output than a guest sends ahead of a client's acknowledgement.
const maxInbox = 8 * pb.Window

// An inbox holds a call's output until the Cmd's writers have taken it. However slow they are, the
// stream is still read, so one that breaks is replaced before the guest gives its client up.
type inbox struct {
	deliver func(*pb.Output) // is given each piece once, in order

	mu       sync.Mutex
	changed  sync.Cond
	queue    []*pb.Output // the first is being delivered
	size     int
	received int64 // the offset after the last
}

func newInbox(offset int64, deliver func(*pb.Output)) *inbox {
	in := &inbox{deliver: deliver, received: offset}
	in.changed.L = &in.mu
	return in
}

// undelivered returns the offset from which a new stream must start, since the guest takes all before it as consumed.
func (in *inbox) undelivered() int64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.queue) == 0 {
		return in.received
	}
	return in.queue[0].GetOffset()
}

// put takes a stream's next output, less what an earlier stream has brought.
func (in *inbox) put(output *pb.Output) {
	in.mu.Lock()
	defer in.mu.Unlock()
	end := eventOf(output).Next()
	if end <= in.received {
		return
	}
	output.Data = output.GetData()[min(in.received-output.GetOffset(), int64(len(output.GetData()))):]
	output.Offset, output.Lost = in.received, end-in.received-int64(len(output.GetData()))
	for in.size >= maxInbox {
		in.changed.Wait()
	}
	in.queue, in.size, in.received = append(in.queue, output), in.size+weight(output), end
	if len(in.queue) == 1 {
		go in.drain(output)
	}
}

func weight(output *pb.Output) int {
	const overhead = 128
	return len(output.GetData()) + overhead
}

// drain delivers the queue, from its first output, until it is empty.
func (in *inbox) drain(output *pb.Output) {
	for output != nil {
		in.deliver(output)
		in.mu.Lock()
		in.queue[0] = nil
		in.queue, in.size = in.queue[1:], in.size-weight(output)
		if output = nil; len(in.queue) > 0 {
			output = in.queue[0]
		}
		in.changed.Broadcast()
		in.mu.Unlock()
	}
}

// flush waits until everything has been delivered.
func (in *inbox) flush() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.queue) > 0 {
		in.changed.Wait()
	}
}
