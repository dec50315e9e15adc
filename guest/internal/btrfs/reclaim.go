//go:build linux

package btrfs

import (
	"context"
	"math"
	"time"
)

// rootTree describes the other trees.
const rootTree = 1

// Reclaim returns once the blocks of all deleted subvolumes are free. The kernel has no event for that, so Reclaim polls.
func Reclaim(ctx context.Context, top string) error {
	const orphanID, orphanItem = math.MaxUint64 - 4, 48
	deleted := query{tree: rootTree, first: itemKey{orphanID, orphanItem, 0}, last: itemKey{orphanID, orphanItem, math.MaxUint64}}
	for delay := time.Millisecond; ; delay = min(2*delay, 100*time.Millisecond) {
		left := 0
		if err := search(top, deleted, func(itemKey, []byte) error { left++; return nil }); err != nil {
			return err
		}
		// This frees the blocks that the kernel's cleaner has released, and wakes the cleaner.
		if err := ioctlAt(top, iocSync, nil, "sync", top); err != nil || left == 0 {
			return err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
