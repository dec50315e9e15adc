//go:build linux

package engine

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
)

// room is the engine's account of the host's disk.
type room struct {
	sync.Mutex
	promised  int64 // to the saves and copies under way
	borrowers int   // of the spare
}

// checkRoom refuses work that would take so many bytes, if that would leave the host's disk below its floor.
func (e *Engine) checkRoom(needed int64) error {
	floor, free := e.config.MinFreeDisk, e.store.Free()
	if floor < 0 || free-needed >= floor {
		return nil
	}
	return errkind.LowDisk.Errorf(
		"the host's disk has %dM free, and this needs %s; remove sessions, snapshots or images, or lower the floor",
		free>>20, sizeText(roundUp(floor+needed, 1<<20)))
}

// promise is checkRoom for a save or a copy, which calls done at its end. If only those under way
// leave it no room, it waits to see how much they really take.
func (e *Engine) promise(needed int64) (done func(), _ error) {
	e.room.Lock()
	defer e.room.Unlock()
	for e.checkRoom(e.room.promised+needed) != nil {
		if err := cmp.Or(e.checkRoom(needed), context.Cause(e.life)); err != nil {
			return nil, err
		}
		e.room.Unlock()
		time.Sleep(queuePace)
		e.room.Lock()
	}
	e.room.promised += needed
	return func() {
		e.room.Lock()
		defer e.room.Unlock()
		e.room.promised -= needed
	}, nil
}

// keepSpare sets some of the disk aside, so that guests can flush theirs once it is full.
func (e *Engine) keepSpare() {
	e.room.Lock()
	defer e.room.Unlock()
	if size := e.config.MinFreeDisk / 8; size > 0 && !e.config.Throwaway && e.room.borrowers == 0 {
		e.store.KeepSpare(size)
	}
}

// lendSpare is for work that must go on however full the disk is. It calls giveBack at its end.
func (e *Engine) lendSpare() (giveBack func()) {
	if e.checkRoom(0) == nil {
		return func() {}
	}
	e.room.Lock()
	defer e.room.Unlock()
	e.room.borrowers++
	e.store.DropSpare()
	return func() {
		e.room.Lock()
		e.room.borrowers--
		e.room.Unlock()
		e.keepSpare()
	}
}
