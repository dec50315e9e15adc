//go:build linux

package checkpoints

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/proto/errkind"
)

// Has reports whether a call still has its checkpoint.
func (k *Keeper) Has(r *records.Record) bool {
	if r.GetCheckpoint() == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.has(r)
}

func (k *Keeper) has(r *records.Record) bool {
	if checkpoint := r.GetCheckpoint(); checkpoint.GetBefore() == checkpoint.GetAfter() {
		return k.exists(checkpoint.GetBefore())
	}
	return k.runningCall(r) != nil || slices.ContainsFunc(k.kept, func(kept *records.Record) bool { return kept.Serial == r.Serial })
}

func (k *Keeper) runningCall(r *records.Record) *Call {
	if i := slices.IndexFunc(k.running, func(c *Call) bool { return c.record.Serial == r.Serial }); i >= 0 {
		return k.running[i]
	}
	return nil
}

// find returns the record of a call that has a checkpoint. The empty ID means the latest call that changed files.
func (k *Keeper) find(id []byte) (*records.Record, error) {
	switch {
	case k.off != nil:
		return nil, k.off
	case k.closed:
		return nil, errkind.Interrupted.Errorf("the session is going to sleep")
	case len(id) == 0 && len(k.kept) == 0:
		return nil, errkind.NotFound.Errorf("no call that changed files has a checkpoint; only a call with an ID gets one")
	case len(id) == 0:
		return k.kept[len(k.kept)-1], nil
	}
	r, err := k.records.Find(id, 0)
	switch {
	case err != nil:
		return nil, err
	case r == nil:
		return nil, errkind.NotFound.Errorf("no call has the ID %.256q; %s", id, k.oldest())
	case r.GetService():
		return nil, errkind.NotFound.Errorf("%q is a service, and those have no checkpoints; %s", id, k.oldest())
	case !k.has(r):
		return nil, errkind.NotFound.Errorf("the call %q has no checkpoint, or that has been dropped; %s", id, k.oldest())
	}
	return r, nil
}

func (k *Keeper) oldest() string {
	if len(k.kept) == 0 {
		return "no call that changed files has a checkpoint"
	}
	return fmt.Sprintf("the oldest checkpoint of a call that changed files is that of %q", k.kept[0].GetId())
}

// A Span is two moments of the tenant's files, for a diff.
type Span struct {
	ID         []byte // of the call before which the first moment is
	Overlapped bool   // as in DiffSpan

	// Old and New are the paths of two read-only snapshots, each with upper and work. They may be the same, and after an
	// undo, New may be the older.
	Old, New string
	// Each inode that differs between the two has been written, in at least one of them, after the generation Shared.
	Shared uint64
}

// Span returns the moments before and after a call. The second is now, if since is set or the call is still running.
// Their snapshots stay until release is called.
func (k *Keeper) Span(id []byte, since bool) (_ Span, release func(), _ error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	r, err := k.find(id)
	if err != nil {
		return Span{}, nil, err
	}
	span := Span{ID: r.GetId(), Overlapped: r.GetResult().GetOverlapped()}
	before, after := r.GetCheckpoint().GetBefore(), r.GetCheckpoint().GetAfter()
	if c := k.runningCall(r); c != nil {
		span.Overlapped = c.interval.overlapped()
	}
	span.Overlapped = span.Overlapped && !since
	dropAfter := false
	if since || after == 0 {
		if after, dropAfter, err = k.snapshotForDiff(); err != nil {
			return Span{}, nil, noRoomFor("diff", err)
		}
	}
	span.Old, span.New = k.snapshots.Path(before), k.snapshots.Path(after)
	unpin := k.pin(before, after)
	end := func() {
		unpin()
		if dropAfter {
			k.drop(after)
		}
	}
	if span.Shared, err = k.sharedGeneration(before, after); err != nil {
		end()
		return Span{}, nil, err
	}
	return span, func() { k.unlessClosed(end) }, nil
}

// snapshotForDiff is snapshot, but a new snapshot is the caller's to drop. So diffs don't push out the snapshots of calls.
func (k *Keeper) snapshotForDiff() (number uint64, isNew bool, _ error) {
	if same, err := k.unchanged(); same || err != nil {
		return k.latest, false, err
	}
	number = k.newNumber()
	return number, true, k.snapshots.Take(number)
}

func noRoomFor(noun string, err error) error {
	if errors.Is(err, unix.ENOSPC) {
		return errkind.Exhausted.Errorf("there is no room for the %s: %v", noun, errDiskFull)
	}
	return err
}

func (k *Keeper) sharedGeneration(a, b uint64) (uint64, error) {
	older, err := k.snapshots.Generations(min(a, b))
	if err != nil {
		return 0, err
	}
	return k.records.SharedGeneration(min(a, b), max(a, b), older.Created)
}

// pin keeps some snapshots until unpin is called, which needs the mutex too.
func (k *Keeper) pin(numbers ...uint64) (unpin func()) {
	for _, number := range numbers {
		k.pins[number]++
	}
	return func() {
		for _, number := range numbers {
			if k.pins[number]--; k.pins[number] == 0 {
				delete(k.pins, number)
			}
		}
		k.prune()
	}
}
