package callstream

import (
	"bytes"
	"sync"
)

// maxInbox is more than an honest guest sends ahead of its client.
// That is 4 MiB each for the call's stored head, its stored tail and its window.
const maxInbox = 16 << 20

// An inbox queues a call's output until the caller's writers have taken it. It lets the client keep reading
// the stream while a writer is slow. The client therefore notices a broken stream at once, and reconnects
// before the guest considers it gone.
type inbox struct {
	deliver func(Output) // called once for each piece, in order

	mu       sync.Mutex
	changed  sync.Cond
	queue    []Output // the first element is being delivered
	size     int      // the sum of memoryUse over the queue
	received int64    // the offset after all output that has been queued
}

func newInbox(deliver func(Output)) *inbox {
	in := &inbox{deliver: deliver}
	in.changed.L = &in.mu
	return in
}

// resumeOffset returns the offset at which a new stream must start. That is the first undelivered byte,
// because the guest treats all output before a stream's start as consumed.
func (in *inbox) resumeOffset() int64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.queue) == 0 {
		return in.received
	}
	return in.queue[0].Offset
}

// put queues output, except for any part that an earlier stream has already brought. It blocks while the inbox is full.
func (in *inbox) put(output Output) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if output.End() <= in.received {
		return
	}
	if output.Offset < in.received {
		output = trimBefore(output, in.received)
	}
	for in.size >= maxInbox {
		in.changed.Wait()
	}
	in.received = output.End()
	if last := len(in.queue) - 1; last > 0 && canMerge(in.queue[last], output) {
		in.queue[last].Data = append(in.queue[last].Data, output.Data...)
		in.size += len(output.Data)
		return
	}
	in.queue = append(in.queue, output)
	in.size += memoryUse(output)
	if len(in.queue) == 1 {
		go in.drain()
	}
}

// trimBefore returns the part of output from offset on.
func trimBefore(output Output, offset int64) Output {
	skip := min(offset-output.Offset, int64(len(output.Data)))
	data := bytes.Clone(output.Data[skip:]) // a subslice would keep more memory alive than memoryUse counts
	return Output{Offset: offset, Data: data, Stderr: output.Stderr, Lost: output.End() - offset - int64(len(data))}
}

// canMerge reports whether two consecutive pieces are small enough to be queued as one. The guest merges them likewise.
func canMerge(a, b Output) bool {
	const small = 4 << 10
	return a.Stderr == b.Stderr && a.Lost == 0 && b.Lost == 0 && len(a.Data)+len(b.Data) <= small
}

func memoryUse(output Output) int {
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
		in.queue[0] = Output{}
		in.queue = in.queue[1:]
		in.size -= memoryUse(output)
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
