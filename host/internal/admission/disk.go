package admission

import (
	"context"
	"sync"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A Volume is the file system that holds a host's state.
type Volume interface {
	// FreeSpace returns the number of free bytes.
	FreeSpace() int64
	// KeepBallast makes a file that takes up about size bytes, unless there is one.
	KeepBallast(size int64)
	// DropBallast deletes that file.
	DropBallast()
}

// Disk keeps a minimum of free space on a volume.
//
// Guests can fill the volume regardless, since their disks are sparse files. Disk therefore also keeps
// a ballast file, and deletes it when a guest needs the space to shut down cleanly.
type Disk struct {
	volume  Volume
	minFree int64 // negative for no minimum

	mu        cond.Mutex
	reserved  int64 // by the saves and copies in progress
	borrowers int   // of the ballast's space
}

// NewDisk returns a budget that keeps minFree bytes free. A negative number means no minimum, and no ballast.
func NewDisk(volume Volume, minFree int64) *Disk { return &Disk{volume: volume, minFree: minFree} }

// Check returns an error if writing so many bytes would leave less than the minimum free.
func (d *Disk) Check(size int64) error {
	if d.minFree < 0 {
		return nil
	}
	const mib = 1 << 20
	free, needed := d.volume.FreeSpace(), d.minFree+size
	if free >= needed {
		return nil
	}
	return errkind.LowDisk.Errorf("the host's disk has %dM free, and this needs %s; remove sessions, snapshots or images, or lower the floor",
		free/mib, printable.RoundedSize(needed))
}

// Reserve sets space aside for a save or a copy, until release is first called. A reservation is an upper
// bound. So if only other reservations are in the way, Reserve waits to see how much they really use.
func (d *Disk) Reserve(ctx context.Context, size int64) (release func(), _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for {
		err := d.Check(d.reserved + size)
		if err == nil {
			break
		}
		if d.reserved > 0 {
			err = d.Check(size)
		}
		if err == nil {
			err = d.mu.Wait(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	d.reserved += size
	return sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.reserved -= size
		d.mu.Broadcast()
	}), nil
}

// KeepBallast makes sure of the ballast file, unless its space is borrowed.
func (d *Disk) KeepBallast() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if size := d.minFree / 8; size > 0 && d.borrowers == 0 {
		d.volume.KeepBallast(size)
	}
}

// BorrowBallast frees the ballast's space if the volume is low, until restore is called.
// It is for work that must succeed however full the volume is.
func (d *Disk) BorrowBallast() (restore func()) {
	if d.Check(0) == nil {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.borrowers++
	d.volume.DropBallast()
	return func() {
		d.mu.Lock()
		d.borrowers--
		d.mu.Unlock()
		d.KeepBallast()
	}
}
