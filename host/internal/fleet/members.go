//go:build linux

package fleet

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

const (
	// LeaseDuration is how long a node counts as live after it has renewed its Lease.
	LeaseDuration = 10 * time.Second
	renewInterval = 2 * time.Second
	// deleteAfter is how long a Lease goes without renewal before any node deletes it. Nothing in Kubernetes would.
	deleteAfter = time.Minute
	// noLimit stands for the memory of a node that has no limit on it.
	noLimit = math.MaxInt64 / 4
)

// A Registry stores the members' Leases. Its methods are not called concurrently.
// An error of the kind Permission is one that no retry can cure.
type Registry interface {
	// Renew creates or updates a member's Lease.
	Renew(context.Context, Member) error
	// List returns every Lease, expired or not.
	List(context.Context) ([]Lease, error)
	// Delete deletes the Lease of the member with an ID, if there is one.
	Delete(ctx context.Context, id string) error
}

// A Member is what a node tells the others of itself. Its sizes are in bytes.
type Member struct {
	state.Node
	Machine  string       `json:"machine,omitempty"` // see Options.Machine
	Platform vmm.Platform `json:"platform"`          // of the saved memory that it can resume
	Memory   int64        `json:"memory"`
	Free     int64        `json:"free"` // negative if it has more sessions than it can wake
	Idle     int64        `json:"idle"` // what it could free by evicting sessions
	Draining bool         `json:"draining,omitempty"`
}

// A Lease is a member's latest word.
type Lease struct {
	Member
	Renewed time.Time // by the member's own clock, so only a change of it means anything
}

// describe returns the node as it is now.
func (n *Node) describe() Member {
	limit, free, idle := n.engine.Memory()
	if limit < 0 {
		limit, free = noLimit, noLimit+free
	}
	return Member{
		Node: n.self, Machine: n.options.Machine, Platform: n.platform,
		Memory: limit, Free: free, Idle: idle, Draining: n.isDraining(),
	}
}

// members keeps this node's Lease, and judges those of the others.
type members struct {
	node    *Node
	syncing cond.SlowLock
	failing bool // guarded by syncing

	mu      sync.Mutex
	renewed time.Time // when the latest renewal that worked began
	listed  time.Time
	joined  []string           // the IDs that were on the volume then
	known   map[string]*member // by ID, without this node
}

type member struct {
	Lease
	changed time.Time // when this node first saw that Renewed
	expired bool
	foreign bool // it has not joined this volume, or has been taken off it
}

func (m *member) isLive() bool { return !m.expired && !m.foreign }

// join takes the node's first Lease. It fails only if the node is set up wrongly, and not if the API server is merely away.
func (m *members) join() error {
	if err := m.sync(); errkind.Permission.Matches(err) {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.known {
		machine := m.node.options.Machine
		if machine != "" && other.Machine != "" && other.Machine != machine && time.Since(other.Renewed) < LeaseDuration {
			return errkind.Invalid.Errorf("the volume %s is a local file system, and the node %.80s is on another machine; give all the nodes one volume of NFS or CephFS",
				m.node.options.Volume, other.Name)
		}
	}
	return nil
}

func (m *members) keepUp() {
	for cond.Sleep(m.node.engine.Context(), renewInterval) {
		_ = m.sync() // it logs its failures
	}
}

func (m *members) leave() {
	defer m.syncing.Lock()()
	ctx, cancel := context.WithTimeout(context.Background(), renewInterval)
	defer cancel()
	_ = m.node.options.Registry.Delete(ctx, m.node.self.ID) // if this fails, the Lease expires
}

// sync renews this node's Lease, and reads the others.
func (m *members) sync() error {
	defer m.syncing.Lock()()
	n := m.node
	ctx, cancel := context.WithTimeout(n.engine.Context(), LeaseDuration/2)
	defer cancel()
	err := errors.Join(m.renew(ctx), m.list(ctx))
	switch {
	case n.engine.Context().Err() != nil:
	case err != nil && !m.failing:
		n.logger.Warn("can't keep up with the fleet's Leases; without its own, this node keeps its sessions and takes no more", "error", err)
	case err == nil && m.failing:
		n.logger.Info("the node has its Lease again")
	}
	m.failing = err != nil
	return err
}

func (m *members) renew(ctx context.Context) error {
	began := time.Now()
	if err := m.node.options.Registry.Renew(ctx, m.node.describe()); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.renewed = began
	return nil
}

func (m *members) list(ctx context.Context) error {
	registry := m.node.options.Registry
	leases, err := registry.List(ctx)
	if err != nil {
		return err
	}
	joined, err := m.node.volume.Nodes()
	if err != nil {
		return err
	}
	silent, abandoned := m.update(leases, joined)
	for _, address := range silent {
		m.node.peers.close(address) // which ends the RPCs that wait for it
	}
	for _, id := range abandoned {
		err = errors.Join(err, registry.Delete(ctx, id))
	}
	return err
}

// update takes in a list of Leases. It returns the addresses at which no live node is left, and the IDs of the Leases to delete.
func (m *members) update(leases []Lease, joined []string) (silent, abandoned []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, before := time.Now(), m.known
	wasBlind := now.Sub(m.listed) > LeaseDuration/2 // the others may have been unable to renew for just as long
	m.listed, m.known = now, map[string]*member{}
	m.joined = joined
	live := map[string]bool{}
	for _, lease := range leases {
		if lease.ID == m.node.self.ID {
			continue
		}
		next := &member{Lease: lease, changed: now, foreign: !slices.Contains(joined, lease.ID)}
		if last := before[lease.ID]; last != nil && last.Renewed.Equal(lease.Renewed) && (last.expired || !wasBlind) {
			next.changed, next.Free = last.changed, last.Free
		}
		next.expired = now.Sub(next.changed) > LeaseDuration
		if now.Sub(next.changed) > deleteAfter {
			abandoned = append(abandoned, lease.ID)
		}
		m.known[lease.ID] = next
		live[next.Address] = live[next.Address] || next.isLive()
	}
	for _, last := range before {
		if last.isLive() && !live[last.Address] {
			silent = append(silent, last.Address)
		}
	}
	return silent, abandoned
}

// hasLease reports whether the others can count this node as live.
func (m *members) hasLease() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.renewed) < LeaseDuration
}

func (m *members) isLive(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return id == m.node.self.ID || m.known[id] != nil && m.known[id].isLive()
}

// others returns the live nodes other than this one, in order of ID. While the API server is away, they are the last that were seen.
func (m *members) others() (live []Member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.known {
		if other.isLive() {
			live = append(live, other.Member)
		}
	}
	slices.SortFunc(live, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return live
}

// debit lowers a node's free memory until its next Lease, so that a burst of wakes spreads over the nodes.
func (m *members) debit(id string, memory int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if other := m.known[id]; other != nil {
		other.Free -= memory
	}
}

// current is others for a caller that must not miss a node which has joined since the last look at the Leases.
func (m *members) current() []Member {
	joined, _ := m.node.volume.Nodes()
	m.mu.Lock()
	isNew := slices.ContainsFunc(joined, func(id string) bool { return !slices.Contains(m.joined, id) })
	m.mu.Unlock()
	if isNew && m.hasLease() {
		_ = m.sync() // it logs its failures
	}
	return m.others()
}
