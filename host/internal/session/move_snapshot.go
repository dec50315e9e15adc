//go:build linux

package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/waxvm/waxvm/host/internal/quota"
	"github.com/waxvm/waxvm/host/internal/state"
)

// snapshotName returns the name of the snapshot that a request for a move makes. Each attempt gets the same name.
func snapshotName(session, requestID string) string {
	return fmt.Sprintf("%.43s-before-%.6x", session, sha256.Sum256([]byte(requestID)))
}

// A pendingSnapshot is the snapshot that a move makes. It gets its name only once nothing can refuse the move.
type pendingSnapshot struct {
	move    *move
	claim   *quota.Claim
	scratch state.Dir
}

// beginSnapshot claims room for the snapshot. The caller must release it.
func (m *move) beginSnapshot() (*pendingSnapshot, error) {
	// An earlier attempt may have been killed just before it committed, and the session may have changed since.
	if err := cmp.Or(m.removeSnapshot(), m.env.Store.Snapshots.CheckFree(m.snapshot), m.env.DiskBudget.Check(0)); err != nil {
		return nil, err
	}
	claim, err := m.env.Quota.ClaimSnapshot(m.snapshot, m.DiskUsed())
	if err != nil {
		return nil, fmt.Errorf("a move makes a snapshot, but %w", err)
	}
	scratch, err := m.env.Store.Sessions.Scratch()
	if err != nil {
		claim.Release()
		return nil, err
	}
	return &pendingSnapshot{m, claim, scratch}, nil
}

// removeSnapshot removes the snapshot, if an attempt of this request has made it.
func (m *move) removeSnapshot() error {
	snapshots := m.env.Store.Snapshots
	record, err := snapshots.Dir(m.snapshot).Load()
	if state.IsTransient(err) {
		return err
	} else if record.CreateRequest != m.requestID {
		return nil
	}
	defer m.env.Quota.RemovingSnapshot(m.snapshot)()
	_, err = snapshots.Remove(m.snapshot, record.ID)
	return err
}

// capture copies the session, which must be asleep.
func (p *pendingSnapshot) capture(ctx context.Context) error {
	m := p.move
	if err := m.copyState(ctx, p.scratch, false); err != nil {
		return err
	}
	if err := m.scratchVMs(m.queueCtx).DropCheckpoints(ctx, p.scratch, m.From); err != nil {
		return err
	}
	disk, _ := p.scratch.Size()
	return cmp.Or(p.claim.Resize(disk), p.scratch.CopySecrets(m.dir, m.From.Egress))
}

func (p *pendingSnapshot) put() error {
	m, record := p.move, p.move.From
	record.From, record.CreateRequest, record.Deadline = m.name, m.requestID, state.Deadline{}
	return m.env.Store.Snapshots.Put(m.snapshot, p.scratch, record)
}

func (p *pendingSnapshot) release() {
	p.scratch.Discard()
	p.claim.Release()
}
