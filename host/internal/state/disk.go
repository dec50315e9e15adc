//go:build linux

package state

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/ext4"
	"github.com/waxvm/waxvm/proto/errkind"
)

// DiskUnit is one ext4 block group. A disk's size is a multiple of it, so that the file system fills the whole disk.
const DiskUnit = 128 << 20

// BytesPerInode is how much of a disk's size comes with each of its inodes.
const BytesPerInode = 16384

// FormatDisk gives a scratch directory a new, sparse ext4 disk.
func (d Dir) FormatDisk(ctx context.Context, size int64) error {
	disk, err := d.fs.Open(d.Disk(), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if err := errors.Join(disk.Truncate(size), disk.Close()); err != nil {
		return err
	}
	return d.fs.FormatExt4(ctx, d.Disk())
}

// Disk returns the path of the writable disk.
func (d Dir) Disk() string { return d.join("disk.img") }

// openDisk opens the disk. If the disk is missing or truncated, the error is of the kind Damaged.
func (d Dir) openDisk(flags int) (*os.File, error) {
	disk, err := d.fs.Open(d.Disk(), flags)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errkind.Damaged.Errorf("%s is missing; restore it, or remove the session", d.Disk())
	} else if err != nil {
		return nil, err
	}
	info, err := disk.Stat()
	if err == nil && info.Size() < max(ext4.Size(disk), DiskUnit) {
		err = errkind.Damaged.Errorf(
			"%s has been cut short, to %d bytes; restore it whole, or remove the session", d.Disk(), info.Size())
	}
	if err != nil {
		disk.Close()
		return nil, err
	}
	return disk, nil
}

// CheckDisk fails if the disk can't be opened. If it is missing or truncated, the error is of the kind Damaged.
func (d Dir) CheckDisk() error {
	disk, err := d.openDisk(os.O_RDONLY)
	if err != nil {
		return err
	}
	return disk.Close()
}

// CopyDisk gives a scratch directory a copy of another directory's disk, which must not change meanwhile.
// The copy leaves out free blocks and unwritten extents, so it holds no deleted data.
func (d Dir) CopyDisk(ctx context.Context, from Dir, reserve ext4.ReserveFunc) error {
	return d.CopyDiskInSteps(ctx, from, reserve, func(c *ext4.Copy) error { return c.Finish(ctx) })
}

// CopyDiskInSteps is CopyDisk for a disk that a guest is using. The function steps must finish the copy.
// If anything fails, the scratch directory is left without a disk.
func (d Dir) CopyDiskInSteps(ctx context.Context, from Dir, reserve ext4.ReserveFunc, steps func(*ext4.Copy) error) error {
	src, err := from.openDisk(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := d.fs.Open(d.Disk(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	c := ext4.NewCopy(dst, src, reserve)
	if err = steps(c); err == nil {
		err = c.Scrub(ctx)
	}
	if err = errors.Join(err, dst.Close()); err != nil {
		_ = d.fs.RemoveAll(d.Disk()) // if this fails, so does another attempt
	}
	return err
}

// ReplaceDisk atomically replaces this directory's disk with a scratch directory's disk.
func (d Dir) ReplaceDisk(scratch Dir) error {
	if err := d.fs.Sync(scratch.Disk()); err != nil {
		return err
	}
	if err := d.fs.Rename(scratch.Disk(), d.Disk()); err != nil {
		return err
	}
	return d.fs.Sync(d.path)
}

// DiskIsMounted reports whether the last guest left the disk mounted: it neither unmounted nor froze it.
func (d Dir) DiskIsMounted() (bool, error) {
	disk, err := d.fs.Open(d.Disk(), os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer disk.Close()
	return ext4.IsMounted(disk), nil
}

// TrimDisk gives the blocks that the guest has freed back to the host. No VM may be running on the disk.
func (d Dir) TrimDisk() error {
	disk, err := d.openFenced()
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := ext4.Trim(disk); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// ScrubDisk is a TrimDisk that leaves no deleted data, on any file system. Its time grows with the number of the guest's files.
func (d Dir) ScrubDisk(ctx context.Context) error {
	disk, err := d.fs.Open(d.Disk(), os.O_RDWR)
	if err != nil {
		return err
	}
	return errors.Join(ext4.Scrub(ctx, disk), disk.Close())
}

// LockDisk takes the lock that a VMM must hold to write to the disk, and grows the disk to size.
func (d Dir) LockDisk(size int64) (*os.File, error) {
	_, shared := d.fs.(SharedFS)
	flags := os.O_RDONLY
	if shared {
		flags = os.O_RDWR // NFS gives an exclusive lock only on a file that is open for writing
	}
	lock, err := d.openDisk(flags)
	if err != nil {
		return nil, err
	}
	// A child that was forked while the previous holder had the lock shares that lock until it execs.
	// flock has no timeout, so this retries for a short time.
	err = d.fs.Flock(lock, unix.LOCK_EX|unix.LOCK_NB)
	for deadline := time.Now().Add(2 * time.Second); errors.Is(err, unix.EWOULDBLOCK) && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
		err = d.fs.Flock(lock, unix.LOCK_EX|unix.LOCK_NB)
	}
	if err == nil && shared { // no other writer is left, and this node's own must be able to lock the disk too; see openFenced
		err = d.fs.Flock(lock, unix.LOCK_SH|unix.LOCK_NB)
	}
	if err != nil {
		lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errkind.Locked.Errorf("another process is using %s; `fuser` shows which", d.Disk())
		}
		return nil, &fs.PathError{Op: "lock", Path: d.Disk(), Err: err}
	}
	info, err := lock.Stat()
	if err == nil && info.Size() < size {
		err = d.growDisk(size)
	}
	if err == nil {
		// The lock becomes the VMM's stdin, and Firecracker types whatever it can read there into the console.
		_, err = lock.Seek(0, io.SeekEnd)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func (d Dir) growDisk(size int64) error {
	disk, err := d.openFenced()
	if err != nil {
		return err
	}
	defer disk.Close()
	return disk.Truncate(size)
}

// openFenced opens a session's disk for the host to change. In a fleet, those changes fail once another node may have the session:
// the file holds a lock, which was taken while this node was still the owner.
func (d Dir) openFenced() (*os.File, error) {
	shared, ok := d.fs.(SharedFS)
	if !ok {
		return d.fs.Open(d.Disk(), os.O_RDWR)
	}
	disk, err := lockFile(d.fs, d.Disk(), os.O_RDWR, unix.LOCK_SH|unix.LOCK_NB)
	if err != nil {
		return nil, err
	}
	if err := shared.Confirm(); err != nil {
		disk.Close()
		return nil, err
	}
	return disk, nil
}
