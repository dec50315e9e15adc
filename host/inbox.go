package host

import (
	"bytes"
	"sync"
)

// maxInbox is more than a guest sends ahead of a client: a call's kept head and tail, and its window, of 4 MiB each.
const maxInbox = 16 << 20

// An inbox holds a call's output until the Cmd's writers have taken it. However slow they are, the
// stream is still read, so one that breaks is replaced before the guest gives its client up.
type inbox struct {
	deliver func(Event) // is given each piece once, in order

	mu       sync.Mutex
	changed  sync.Cond
	queue    []Event // the first is being delivered
	size     int
	received int64 // the offset after the last
}

func newInbox(offset int64, deliver func(Event)) *inbox {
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
	return in.queue[0].Offset
}

// put takes a stream's next output, less what an earlier stream has brought.
func (in *inbox) put(output Event) {
	in.mu.Lock()
	defer in.mu.Unlock()
	end := output.Next()
	if end <= in.received {
		return
	}
	if had := in.received - output.Offset; had > 0 {
		rest := bytes.Clone(output.Data[min(had, int64(len(output.Data))):]) // so that it holds no more than it weighs
		output.Offset, output.Data, output.Lost = in.received, rest, end-in.received-int64(len(rest))
	}
	for in.size >= maxInbox {
		in.changed.Wait()
	}
	in.received = end
	if n := len(in.queue); n > 1 && canJoin(in.queue[n-1], output) {
		in.queue[n-1].Data, in.size = append(in.queue[n-1].Data, output.Data...), in.size+len(output.Data)
		return
	}
	in.queue, in.size = append(in.queue, output), in.size+weight(output)
	if len(in.queue) == 1 {
		go in.drain()
	}
}

// canJoin reports whether two outputs in a row are better kept as one, as the guest keeps them.
func canJoin(a, b Event) bool {
	const small = 4 << 10
	return a.Stderr == b.Stderr && a.Lost == 0 && b.Lost == 0 && len(a.Data)+len(b.Data) <= small
}

func weight(output Event) int {
	const overhead = 128
	return len(output.Data) + overhead
}

// drain delivers the queue until it is empty.
func (in *inbox) drain() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.queue) > 0 {
		output := in.queue[0]
		in.mu.Unlock()
		in.deliver(output)
		in.mu.Lock()
		in.queue[0] = Event{}
		in.queue, in.size = in.queue[1:], in.size-weight(output)
		in.changed.Broadcast()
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
