package admission

import "time"

// A Lease is the memory that one VM may use. From Reserve until Commit or Rollback, it also holds a boot slot.
type Lease struct {
	memory   *Memory
	evict    func()
	borrowed bool   // see Memory.Borrow
	host     *Lease // for a lease on a project's memory, the same lease on the host's

	// These are guarded by memory.mu.
	size      int64
	starting  bool      // it holds a boot slot
	unshared  bool      // it has been granted on this node, and waits for room beside the other nodes' VMs
	idleSince time.Time // zero while the VM is busy
	evictedAt time.Time // zero unless evict is running
}

// Commit reports that the VM has started, with size bytes of memory. It frees the boot slot,
// and any memory that was reserved beyond that size.
func (l *Lease) Commit(size int64) {
	if l.host != nil {
		l.host.Commit(size)
	}
	m := l.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	l.freeBootSlot()
	m.used += size - l.size
	l.size = size
	m.dispatch()
}

// Rollback frees the memory and the boot slot, unless the lease has been committed.
func (l *Lease) Rollback() {
	if l.host != nil {
		l.host.Rollback()
	}
	m := l.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.starting {
		l.freeBootSlot()
		m.remove(l)
	}
}

func (l *Lease) freeBootSlot() {
	if l.starting && l.memory.bootSlots != nil {
		<-l.memory.bootSlots
	}
	l.starting = false
}

// Release frees the memory of a committed lease, once its VM has gone.
func (l *Lease) Release() {
	if l.host != nil {
		l.host.Release()
	}
	m := l.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.remove(l)
}

// SetIdle lets the VM be evicted, once it has been idle for MinIdle.
func (l *Lease) SetIdle(since time.Time) {
	if l.host != nil {
		l.host.SetIdle(since)
	}
	m := l.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	wasBusy := l.idleSince.IsZero()
	l.idleSince = since
	if wasBusy { // otherwise the timer is set already, for an earlier time
		m.dispatch()
	}
}

func (l *Lease) isEvictable(now time.Time) bool {
	return !l.idleSince.IsZero() && now.Sub(l.idleSince) >= MinIdle
}

// SetBusy protects the VM from eviction. A new lease is busy.
func (l *Lease) SetBusy() {
	if l.host != nil {
		l.host.SetBusy()
	}
	l.memory.mu.Lock()
	defer l.memory.mu.Unlock()
	l.idleSince = time.Time{}
}
