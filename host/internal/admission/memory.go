// Package admission holds a host to its budgets: the memory of its VMs, the number of VMs that
// start at once, the free space on its disk, and the requests of each project.
package admission

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/errkind"
)

const (
	// MinIdle is how long a VM must have been idle before it can be evicted.
	MinIdle = time.Second
	// EvictionTimeout is how long the queue counts on an eviction. After that, it evicts another VM as well.
	EvictionTimeout = 10 * time.Second
)

// ErrDraining is the error of new work on a host that is draining.
var ErrDraining = errkind.Draining.Errorf("the host is draining; try again on the next one")

// Memory admits VMs within a limit on their memory, and a limit on how many start at once.
//
// Requests wait in a queue, and are granted in order. If the first request doesn't fit, Memory evicts
// the VMs that have been idle longest. A request that would not fit even without all the idle VMs is
// passed over, so that it doesn't block smaller ones.
//
// A project has a Memory within the host's. Its VMs wait in the project's queue first, and evict only that project's VMs there.
type Memory struct {
	host      *Memory       // nil if this is the host's own
	bootSlots chan struct{} // holds a value for each VM that is starting; nil for no limit
	shares    Shares        // nil outside a fleet

	mu        cond.Mutex
	limit     int64 // in bytes; negative for no limit
	granted   map[*Lease]bool
	used      int64    // the total size of the granted leases
	queue     []*Lease // not yet granted, oldest first
	waiting   int      // the calls of Reserve that wait for memory or for a boot slot
	expected  []*expectation
	draining  bool
	lastShare Share       // as this node last stored it
	timer     *time.Timer // fires when time alone could change what dispatch decides
}

// NewMemory returns a budget of so many bytes and concurrent boots. A negative number means no limit.
func NewMemory(limit int64, maxBoots int) *Memory {
	m := &Memory{limit: limit, granted: map[*Lease]bool{}}
	if maxBoots >= 0 {
		m.bootSlots = make(chan struct{}, maxBoots)
	}
	return m
}

// ForProject returns a budget within the host's. It has no limit on memory until SetLimit is called.
func (m *Memory) ForProject(maxBoots int) *Memory {
	project := NewMemory(-1, maxBoots)
	project.host = m
	return project
}

// SetLimit changes the limit on memory. It stops no VM.
func (m *Memory) SetLimit(limit int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limit = limit
	m.mu.Broadcast()
	m.dispatch()
}

// Reserve waits for memory, and then for a boot slot. It succeeds without waiting if it can, even if ctx has ended.
// The caller must Commit or Rollback the lease.
//
// To reclaim the memory later, Memory calls evict in a new goroutine. Evict should stop the VM if the VM
// is still idle, and return when it has done so or decided not to.
func (m *Memory) Reserve(ctx context.Context, size int64, evict func()) (*Lease, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkFits(size); err != nil {
		return nil, err
	}
	m.noteArrival(size)
	m.waiting++
	defer func() { m.waiting-- }()

	lease := &Lease{memory: m, size: size, evict: evict}
	m.queue = append(m.queue, lease)
	m.dispatch()
	err := m.mu.WaitUntil(ctx, func() bool { return m.granted[lease] || m.draining || m.checkFits(size) != nil })
	if err == nil && !m.granted[lease] {
		err = cmp.Or(m.checkFits(size), ErrDraining)
	}
	if err == nil {
		err = m.waitForShare(ctx, lease)
	}
	if err == nil {
		err = m.takeBootSlot(ctx)
	}
	if err != nil {
		m.remove(lease)
		return nil, err
	}
	lease.starting = true
	if m.host == nil {
		return lease, nil
	}
	m.mu.Unlock()
	lease.host, err = m.host.Reserve(ctx, size, evict)
	m.mu.Lock()
	if err != nil {
		lease.freeBootSlot()
		m.remove(lease)
		return nil, err
	}
	return lease, nil
}

// checkFits returns an error if a VM of that size could never be admitted.
func (m *Memory) checkFits(size int64) error {
	if m.limit < 0 || size <= m.limit {
		return nil
	}
	whose := "the host"
	if m.host != nil {
		whose = "its project"
	}
	return errkind.NoCapacity.Errorf("the session needs %s of memory, and %s allows %s in all; give it less, or raise that limit",
		printable.Size(size), whose, printable.Size(m.limit))
}

// takeBootSlot unlocks m.mu while it waits.
func (m *Memory) takeBootSlot(ctx context.Context) error {
	if m.bootSlots == nil {
		return nil
	}
	select {
	case m.bootSlots <- struct{}{}:
		return nil
	default:
	}
	m.mu.Unlock()
	defer m.mu.Lock()
	select {
	case m.bootSlots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Claim returns a committed lease for a VM that is running already, even if that exceeds the limit.
func (m *Memory) Claim(size int64, evict func()) *Lease {
	lease := &Lease{memory: m, size: size, evict: evict}
	if m.host != nil {
		lease.host = m.host.Claim(size, evict)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.grant(lease)
	return lease
}

// Borrow returns a committed lease on memory that no request needs now, or nil if there is not enough.
// That lease is the first to be evicted, and can be evicted at once.
func (m *Memory) Borrow(size int64, evict func()) *Lease {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.draining || len(m.queue) > 0 || m.limit >= 0 && m.used+size > m.limit {
		return nil
	}
	lease := &Lease{memory: m, size: size, evict: evict, borrowed: true, idleSince: time.Unix(0, 0)}
	m.grant(lease)
	return lease
}

// Drain makes every request that has to wait for memory fail with ErrDraining, now and from now on.
func (m *Memory) Drain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.draining = true
	m.mu.Broadcast()
}

// Load returns the bytes that are reserved and not merely borrowed, and the number of requests that are waiting.
func (m *Memory) Load() (used int64, waiting int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for lease := range m.granted {
		if !lease.borrowed && !lease.unshared {
			used += lease.size
		}
	}
	return used, m.waiting
}

func (m *Memory) grant(lease *Lease) {
	m.granted[lease] = true
	m.used += lease.size
	m.mu.Broadcast()
}

// remove forgets a lease, whether it is granted or queued.
func (m *Memory) remove(lease *Lease) {
	if m.granted[lease] {
		delete(m.granted, lease)
		m.used -= lease.size
	}
	m.queue = slices.DeleteFunc(m.queue, func(queued *Lease) bool { return queued == lease })
	m.dispatch()
}

// dispatch grants the requests that fit, and starts the evictions that the first other one needs.
// The caller holds m.mu, and calls dispatch after any change that could let a request through.
func (m *Memory) dispatch() {
	if m.timer != nil {
		m.timer.Stop()
	}
	if len(m.queue) == 0 {
		return
	}
	now := time.Now()
	reclaimable := m.reclaimable(now)
	for _, request := range slices.Clone(m.queue) {
		shortfall := m.used + request.size - m.limit
		if m.limit < 0 || shortfall <= 0 {
			m.queue = slices.DeleteFunc(m.queue, func(queued *Lease) bool { return queued == request })
			m.grant(request)
		} else if shortfall <= reclaimable.evicting+reclaimable.idle {
			m.evict(reclaimable.idleLeases, shortfall-reclaimable.evicting)
			break
		}
	}
	m.scheduleDispatch(now)
}

// reclaimable is the memory that the queue can expect to get back.
type reclaimable struct {
	evicting   int64    // from the evictions in progress
	idle       int64    // from idleLeases
	idleLeases []*Lease // the longest idle first
}

func (m *Memory) reclaimable(now time.Time) (r reclaimable) {
	for lease := range m.granted {
		switch {
		case !lease.evictedAt.IsZero():
			if now.Sub(lease.evictedAt) < EvictionTimeout {
				r.evicting += lease.size
			}
		case lease.isEvictable(now):
			r.idle += lease.size
			r.idleLeases = append(r.idleLeases, lease)
		}
	}
	slices.SortFunc(r.idleLeases, func(a, b *Lease) int { return a.idleSince.Compare(b.idleSince) })
	return r
}

// evict starts to evict the first of the candidates, until they add up to the bytes that are needed.
func (m *Memory) evict(candidates []*Lease, needed int64) {
	for _, lease := range candidates {
		if needed <= 0 {
			return
		}
		needed -= lease.size
		lease.evictedAt = time.Now()
		go func() {
			lease.evict()
			m.mu.Lock()
			defer m.mu.Unlock()
			lease.evictedAt = time.Time{}
			m.dispatch()
		}()
	}
}

// scheduleDispatch sets the timer for the next moment at which a VM becomes evictable or an eviction times out.
func (m *Memory) scheduleDispatch(now time.Time) {
	if len(m.queue) == 0 {
		return
	}
	var delays []time.Duration
	for lease := range m.granted {
		due := lease.idleSince.Add(MinIdle)
		if !lease.evictedAt.IsZero() {
			due = lease.evictedAt.Add(EvictionTimeout)
		}
		if due.After(now) {
			delays = append(delays, due.Sub(now))
		}
	}
	if len(delays) > 0 {
		m.timer = time.AfterFunc(slices.Min(delays), func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.dispatch()
		})
	}
}

// ShortlyBeforeDeadline returns a context that ends a little before ctx does. That leaves the time to tell
// a caller that the host is full, which is more useful than a missed deadline.
func ShortlyBeforeDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, func() {}
	}
	margin := min(time.Until(deadline)/4, time.Second)
	return context.WithDeadline(ctx, deadline.Add(-margin))
}
