package admission

import (
	"cmp"
	"context"
	"time"
)

// In a fleet, a project's limit on memory is for all nodes together. So a request that the node's own queue has granted
// must also fit beside the other nodes' shares. While it waits for that, those nodes evict the project's idle VMs.

// shareInterval is how often a request that waits looks at the other nodes' shares.
const shareInterval = 200 * time.Millisecond

// A Share is one node's part in a project's memory, in bytes.
type Share struct {
	Used     int64 `json:"used,omitempty"`
	Evicting int64 `json:"evicting,omitempty"` // the part of Used that is about to be freed
	Wanted   int64 `json:"wanted,omitempty"`   // the size of the smallest request that waits for other nodes
}

// Shares stores the shares of all the nodes.
type Shares interface {
	// Read returns the stored shares.
	Read() (own Share, others []Share, _ error)
	// Change stores what change returns as this node's share. No other node changes its share meanwhile.
	Change(change func(others []Share) Share) error
}

// ShareWith makes a project's budget one of a fleet's. It must be called before any other method.
func (m *Memory) ShareWith(shares Shares) { m.shares = shares }

// waitForShare unlocks m.mu while it waits.
func (m *Memory) waitForShare(ctx context.Context, lease *Lease) error {
	if m.shares == nil || m.limit < 0 {
		return nil
	}
	lease.unshared = true
	for {
		m.mu.Unlock()
		err := m.updateShare(lease)
		m.mu.Lock()
		if err != nil || !lease.unshared {
			return err
		}
		pause, cancel := context.WithTimeout(ctx, shareInterval)
		_ = m.mu.WaitUntil(pause, func() bool { return m.draining })
		cancel()
		if m.draining {
			return ErrDraining
		} else if err := cmp.Or(m.checkFits(lease.size), context.Cause(ctx)); err != nil {
			return err
		}
	}
}

// KeepShare tells the other nodes of memory that this one has freed, and evicts idle VMs if they need more.
// It must be called about once a second.
func (m *Memory) KeepShare() error {
	m.mu.Lock()
	isNeeded := m.limit >= 0 && (m.used > 0 || m.lastShare != Share{})
	m.mu.Unlock()
	if !isNeeded {
		return nil
	}
	return m.updateShare(nil)
}

// updateShare stores this node's share, with a waiting lease in it if that fits. It first looks without a lock, since there is seldom a change.
func (m *Memory) updateShare(waiting *Lease) error {
	stored, others, err := m.shares.Read()
	if err != nil {
		return err
	}
	m.mu.Lock()
	shortfall, fits := m.weigh(others, waiting)
	isCurrent := !fits && stored == m.share() && (shortfall <= 0 || m.reclaimable(time.Now()).idle == 0)
	m.lastShare = stored
	m.mu.Unlock()
	if isCurrent {
		return nil
	}
	return m.shares.Change(func(others []Share) Share {
		m.mu.Lock()
		defer m.mu.Unlock()
		if shortfall, fits := m.weigh(others, waiting); fits {
			waiting.unshared = false
		} else {
			m.evict(m.reclaimable(time.Now()).idleLeases, shortfall)
		}
		m.lastShare = m.share()
		return m.lastShare
	})
}

// share needs m.mu.
func (m *Memory) share() (s Share) {
	for lease := range m.granted {
		if !lease.unshared {
			s.Used += lease.size
		} else if s.Wanted == 0 || lease.size < s.Wanted {
			s.Wanted = lease.size
		}
	}
	s.Evicting = m.reclaimable(time.Now()).evicting
	return s
}

// weigh adds up all the shares. It returns how much more must be evicted for the smallest request on any node,
// and whether a waiting lease, which may be nil, fits now. It needs m.mu.
func (m *Memory) weigh(others []Share, waiting *Lease) (shortfall int64, fits bool) {
	all := m.share()
	for _, other := range others {
		all.Used, all.Evicting = all.Used+other.Used, all.Evicting+other.Evicting
		all.Wanted = min(cmp.Or(all.Wanted, other.Wanted), cmp.Or(other.Wanted, all.Wanted))
	}
	if all.Wanted > 0 && m.limit >= 0 {
		shortfall = all.Used - all.Evicting + all.Wanted - m.limit
	}
	return shortfall, waiting != nil && (m.limit < 0 || all.Used+waiting.size <= m.limit)
}
