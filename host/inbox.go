package host

import (
	"bytes"
	"sync"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxInbox is more than a guest sends ahead of a client: a call's kept head and tail, and its window, of 4 MiB each.
const maxInbox = 16 << 20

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
func (in *inbox) put(sent *pb.Output) {
	in.mu.Lock()
	defer in.mu.Unlock()
	end := eventOf(sent).Next()
	if end <= in.received {
		return
	}
	// Nothing else of the message is kept, since a guest could make that as large as it liked.
	data := sent.GetData()
	if had := in.received - sent.GetOffset(); had > 0 {
		data = bytes.Clone(data[min(had, int64(len(data))):])
	}
	output := &pb.Output{Offset: in.received, Data: data, Stderr: sent.GetStderr(), Lost: end - in.received - int64(len(data))}
	for in.size >= maxInbox {
		in.changed.Wait()
	}
	in.received = end
	if n := len(in.queue); n > 1 && canJoin(in.queue[n-1], output) {
		in.queue[n-1].Data, in.size = append(in.queue[n-1].Data, data...), in.size+len(data)
		return
	}
	in.queue, in.size = append(in.queue, output), in.size+weight(output)
	if len(in.queue) == 1 {
		go in.drain(output)
	}
}

// canJoin reports whether two outputs in a row are better kept as one, as the guest keeps them.
func canJoin(a, b *pb.Output) bool {
	const small = 4 << 10
	return a.GetStderr() == b.GetStderr() && a.GetLost() == 0 && b.GetLost() == 0 && len(a.GetData())+len(b.GetData()) <= small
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
