//go:build linux

// Package checkpoints keeps the tenant's files as they were before and after each of the latest calls.
//
// A call's checkpoint is the numbers of two snapshots, which its record stores. A snapshot is taken only if the files have
// changed since the last, so one call's second snapshot is usually the next call's first. The [Keeper] keeps the
// snapshots of the latest calls that changed files. It keeps as many again for calls that changed none.
//
//	call.go     taking a call's snapshots
//	overlap.go  which calls ran at the same time
//	drop.go     dropping checkpoints, for their number or for lack of space
//	find.go     finding a call's checkpoint, for a diff
//	undo.go     going back to a checkpoint
package checkpoints

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/proto/errkind"
)

// live is the number that stands for the files as they are now. Snapshots count from 1.
const live = 0

// Snapshots are the numbered snapshots of the tenant's files. The type disks.Snapshots documents the methods.
type Snapshots interface {
	List() ([]uint64, error)
	Take(number uint64) error
	Drop(number uint64) error
	Path(number uint64) string
	Generations(number uint64) (btrfs.Generations, error)
	Space() (free, promised, total int64)
	Reclaim() error
	StageUndo(number, snapshot uint64) error
}

// A Keeper keeps the checkpoints of one boot. It is safe for concurrent use.
type Keeper struct {
	records   *records.Store
	snapshots Snapshots
	limit     int
	logf      func(format string, args ...any) // adds to the activity log
	off       error                            // why this boot keeps no checkpoints, or nil
	overlaps  overlaps

	// mu guards the rest. It is held from each snapshot until the records have it, so their order is that of the snapshots.
	mu         sync.Mutex
	existing   []uint64 // the numbers of the snapshots, in order
	latest     uint64   // the snapshot that the live files last equalled, or zero
	lastNumber uint64
	kept       []*records.Record // the calls that changed files and still have their checkpoints, in the order of their ends
	running    []*Call           // the calls that have not ended and still have their checkpoints, oldest first
	pins       map[uint64]int    // how many diffs and undos use each snapshot
	horizon    uint64            // the snapshots up to this one go as soon as nothing needs them
	forgotten  []uint64          // the serials of the calls that have left kept, until the records know that too
	evicted    int               // how many checkpoints a full disk has cost since a result last said so
	watch      *time.Timer       // checks the free space while there are snapshots
	closed     bool
}

var errNotAsked = errkind.Invalid.Errorf(
	"this boot of the session keeps no checkpoints; turn them on with `waxvm update --checkpoints N`, and put the session to sleep")

// None returns the Keeper of a boot that was not asked for checkpoints.
func None() *Keeper { return &Keeper{off: errNotAsked} }

// Failed returns the Keeper of a boot that can't keep the checkpoints that it was asked for. Each result will say why.
func Failed(why error) *Keeper {
	return &Keeper{off: errkind.Invalid.Errorf("the session has no checkpoints, since %v", why)}
}

// Open returns a Keeper of the checkpoints of up to limit calls. It must precede any change to the files in this boot.
func Open(store *records.Store, snapshots Snapshots, limit int, logf func(string, ...any)) (*Keeper, error) {
	k := &Keeper{records: store, snapshots: snapshots, limit: limit, logf: logf, pins: map[uint64]int{}}
	k.mu.Lock()
	defer k.mu.Unlock()
	known, err := store.Checkpoints()
	if err != nil {
		return nil, err
	}
	if k.existing, err = snapshots.List(); err != nil {
		return nil, err
	}
	k.lastNumber = slices.Max(append([]uint64{known.LastNumber}, k.existing...))
	for _, r := range known.Calls {
		if r.GetCheckpoint().GetAfter() == 0 && k.exists(r.GetCheckpoint().GetBefore()) {
			err = errors.Join(err, k.endCrashed(r))
		}
		if k.exists(r.GetCheckpoint().GetBefore()) && k.exists(r.GetCheckpoint().GetAfter()) {
			k.kept = append(k.kept, r)
		} else {
			k.forgotten = append(k.forgotten, r.Serial)
		}
	}
	if err != nil {
		return nil, err
	}
	// An undo's newer snapshot is its first.
	end := func(r *records.Record) uint64 {
		return max(r.GetCheckpoint().GetBefore(), r.GetCheckpoint().GetAfter())
	}
	slices.SortStableFunc(k.kept, func(a, b *records.Record) int { return cmp.Compare(end(a), end(b)) })
	k.prune()
	k.makeRoom()
	k.watchSpace()
	return k, nil
}

// endCrashed completes the checkpoint of a call that was running when the last VM died.
func (k *Keeper) endCrashed(r *records.Record) error {
	after, err := k.snapshot()
	if err != nil {
		k.logf("the call %q has lost its checkpoint: %v", r.GetId(), err)
		return nil
	}
	overlapped, err := k.records.Overlapped(r)
	if err != nil {
		return err
	}
	r.Checkpoint.After = after
	r.Result = cmp.Or(r.GetResult(), records.VMDied())
	r.Result.ChangedFiles, r.Result.Overlapped = true, overlapped
	return k.records.Save(r)
}

// Close returns once the Keeper has stopped using the disk by itself.
func (k *Keeper) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
}

func (k *Keeper) exists(snapshot uint64) bool {
	_, found := slices.BinarySearch(k.existing, snapshot)
	return found
}

// version flushes the files, and returns a number that is the same for as long as they don't change.
func (k *Keeper) version() (uint64, error) {
	if err := k.records.Flush(); err != nil {
		return 0, err
	}
	generations, err := k.snapshots.Generations(live)
	return generations.Changed, err
}

// unchanged reports whether the latest snapshot has the files as they are now.
func (k *Keeper) unchanged() (bool, error) {
	if !k.exists(k.latest) {
		return false, nil
	}
	now, err := k.version()
	if err != nil {
		return false, err
	}
	then, err := k.snapshots.Generations(k.latest)
	return now == then.Changed, err
}

// snapshot returns a snapshot of the files as they are now.
func (k *Keeper) snapshot() (uint64, error) {
	if same, err := k.unchanged(); same || err != nil {
		return k.latest, err
	}
	number := k.newNumber()
	if err := k.snapshots.Take(number); err != nil {
		return 0, err
	}
	k.existing, k.latest = append(k.existing, number), number
	k.watchSpace()
	return number, nil
}

func (k *Keeper) newNumber() uint64 {
	k.lastNumber++
	return k.lastNumber
}
