//go:build linux

package checkpoints

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/records"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// These say why a call has no checkpoint.
var (
	errDiskFull = errors.New("the disk is nearly full; delete some files, or grow it with `waxvm update --disk`")
	errCopied   = errors.New("it began in the session that this one is a copy of")
)

// A Call is a call or a turn that may be changing files.
type Call struct {
	keeper   *Keeper
	interval interval
	record   *records.Record // nil unless it has an ID

	// The keeper's mutex guards these.
	lost    error  // why it has no checkpoint, or nil
	version uint64 // of the files at its start
}

// Begin must precede the start of each call that is not a service. It makes the call's checkpoint, if the call has a
// record. A call that can't have a checkpoint runs without one, and its result says why.
func (k *Keeper) Begin(record *records.Record) *Call {
	c := &Call{keeper: k, interval: k.overlaps.begin(), record: record}
	if record == nil || k.off != nil {
		return c
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	before, err := k.snapshotIfRoom()
	if err == nil {
		err = k.records.AddCheckpoint(record, before, k.forgotten)
	}
	if c.lost = err; err != nil {
		c.version, _ = k.version() // if this fails, so does recording the result
		return c
	}
	generations, _ := k.snapshots.Generations(before) // if this fails, the call counts as having changed files
	c.version = generations.Changed
	k.running, k.forgotten = append(k.running, c), nil
	return c
}

// snapshotIfRoom is snapshot, but fails on a full disk. Deleting a file there must free its space at once.
func (k *Keeper) snapshotIfRoom() (uint64, error) {
	if !k.makeRoom() {
		return 0, errDiskFull
	}
	return k.snapshot()
}

// End completes the call's checkpoint, adds to its result, and calls store, which must put that result on record.
// For a nil Call, it only calls store.
func (c *Call) End(result *pb.Result, store func() error) error {
	if c == nil {
		return store()
	}
	defer c.interval.end()
	k := c.keeper
	if c.record == nil || k.off != nil {
		if c.record != nil && !errors.Is(k.off, errNotAsked) {
			result.CheckpointWarning = k.off.Error()
		}
		return store()
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.prune()
	k.makeRoom()
	if c.lost == nil {
		c.record.Checkpoint.After, c.lost = k.snapshot()
	}
	k.running = slices.DeleteFunc(k.running, func(other *Call) bool { return other == c })
	if checkpoint := c.record.GetCheckpoint(); c.lost == nil {
		result.ChangedFiles = checkpoint.GetAfter() != checkpoint.GetBefore()
	} else {
		now, _ := k.version() // if this fails, so does store
		result.ChangedFiles = now != c.version
		if checkpoint != nil {
			c.record.Checkpoint, k.forgotten = nil, append(k.forgotten, c.record.Serial)
		}
	}
	result.Overlapped = c.interval.overlapped()
	result.CheckpointWarning = k.warning("call", c.lost)
	err := store()
	if err == nil && c.lost == nil {
		k.keep(c.record)
	}
	return err
}

// keep adds a call that has ended to those whose checkpoints are kept, if it changed files.
func (k *Keeper) keep(r *records.Record) {
	if r.GetCheckpoint().GetBefore() != r.GetCheckpoint().GetAfter() {
		k.kept = append(k.kept, r)
	}
}

// warning returns what the result of a call or an undo has to say about checkpoints.
func (k *Keeper) warning(noun string, lost error) string {
	var parts []string
	if lost != nil {
		parts = append(parts, fmt.Sprintf("this %s has no checkpoint: %v", noun, lost))
	}
	if k.evicted > 0 {
		parts = append(parts, evictionNote(k.evicted))
		k.evicted = 0
	}
	return strings.ToValidUTF8(strings.Join(parts, "; "), "\uFFFD")
}
