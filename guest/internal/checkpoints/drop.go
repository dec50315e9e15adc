//go:build linux

package checkpoints

import (
	"fmt"
	"log/slog"
	"slices"
	"time"
)

// forgetOldest gives up the checkpoints of the n oldest calls that changed files, and of all the calls before those.
// The next prune drops their snapshots.
func (k *Keeper) forgetOldest(n int) {
	for _, r := range k.kept[:max(n, 0)] {
		k.forgotten = append(k.forgotten, r.Serial)
		k.horizon = max(k.horizon, r.GetCheckpoint().GetBefore())
	}
	k.kept = slices.Delete(k.kept, 0, max(n, 0))
}

// prune drops the snapshots that are beyond the limits.
func (k *Keeper) prune() {
	k.forgetOldest(len(k.kept) - k.limit)
	needed := map[uint64]bool{}
	for _, r := range k.kept {
		needed[r.GetCheckpoint().GetBefore()], needed[r.GetCheckpoint().GetAfter()] = true, true
	}
	for _, c := range k.running {
		needed[c.record.GetCheckpoint().GetBefore()] = true
	}
	spares := 0 // the snapshots that only calls that changed nothing have
	for i, number := range slices.Backward(k.existing) {
		if needed[number] {
			continue
		}
		if spares++; k.pins[number] == 0 && (spares > k.limit || number <= k.horizon) && k.drop(number) {
			k.existing = slices.Delete(k.existing, i, i+1)
		}
	}
}

func (k *Keeper) drop(number uint64) bool {
	err := k.snapshots.Drop(number)
	if err != nil {
		slog.Warn("can't drop a checkpoint", "error", err)
	}
	return err == nil
}

func (k *Keeper) unlessClosed(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.closed {
		do()
	}
}

// room returns how many bytes can be written before checkpoints have to go, and how many of those may be taken already.
func (k *Keeper) room() (room, promised int64) {
	free, promised, total := k.snapshots.Space()
	return free - min(max(total/20, 16<<20), 512<<20), promised
}

// makeRoom drops the oldest checkpoints for as long as the disk is nearly full. It reports whether there is room then.
func (k *Keeper) makeRoom() bool {
	if room, promised := k.room(); room > promised {
		return true
	}
	before := len(k.kept) + len(k.running)
	defer func() {
		if lost := before - len(k.kept) - len(k.running); lost > 0 {
			k.evicted += lost
			k.logf("%s", evictionNote(lost))
		}
	}()
	for last := false; ; last = k.forgetSome() {
		k.prune()
		err := k.snapshots.Reclaim()
		if room, _ := k.room(); room > 0 || last || err != nil {
			return room > 0
		}
	}
}

// forgetSome gives up a few of the oldest checkpoints. It reports whether none is left.
func (k *Keeper) forgetSome() (wasLast bool) {
	if len(k.kept) > 0 {
		k.forgetOldest(1 + len(k.kept)/16)
		return false
	}
	if len(k.running) > 0 && k.horizon >= k.running[0].record.GetCheckpoint().GetBefore() {
		k.running[0].lost = errDiskFull
		k.running = slices.Delete(k.running, 0, 1)
		return false
	}
	k.horizon = k.lastNumber
	return len(k.running) == 0
}

func evictionNote(count int) string {
	if count == 1 {
		return "the oldest checkpoint was dropped, since the disk was nearly full"
	}
	return fmt.Sprintf("the %d oldest checkpoints were dropped, since the disk was nearly full", count)
}

// watchSpace calls makeRoom for as long as there are snapshots, since the kernel has no event for a disk that fills.
// It looks again before the fastest of writers could have used up the room.
func (k *Keeper) watchSpace() {
	if k.watch != nil || len(k.existing) == 0 {
		return
	}
	const bytesPerMillisecond = 2 << 20
	room, promised := k.room()
	delay := time.Duration(min(max((room-promised)/bytesPerMillisecond, 100), 10_000)) * time.Millisecond
	k.watch = time.AfterFunc(delay, func() {
		k.unlessClosed(func() {
			k.watch = nil
			k.makeRoom()
			k.watchSpace()
		})
	})
}

// Reset forgets every checkpoint, including those of the calls that are running. It calls drop, which must delete all snapshots.
func (k *Keeper) Reset(drop func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.running {
		c.lost = errCopied
	}
	k.running = nil
	k.forgetOldest(len(k.kept))
	k.existing = nil
	return drop()
}
