//go:build linux

package state

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/trim"
	"github.com/waxvm/waxvm/proto/errkind"
)

// DiskUnit is one ext4 block group. A disk's size is a multiple of it, so the file system fills it.
const DiskUnit = 128 << 20

// FindMke2fs returns the path of mke2fs, which an ordinary user's PATH often lacks.
func FindMke2fs() (string, error) {
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mke2fs is missing: install it (on Debian, apt-get install e2fsprogs)")
}

// FormatDisk makes a sparse ext4 disk, the same whatever the host's mke2fs.conf says.
// The guest sets the reserve. Nothing needs zeroing, since a hole reads as zeros.
func (d Dir) FormatDisk(ctx context.Context, size int64) error {
	path := d.Disk()
	mke2fs, err := FindMke2fs()
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-J", "size=16",
		"-O", "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", path)
	cmd.Env = []string{"MKE2FS_CONFIG=" + os.DevNull}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format the disk: %w: %s", cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
	}
	return nil
}

// Disk is the path of the writable disk.
func (d Dir) Disk() string { return filepath.Join(string(d), "disk.img") }

// OpenDisk opens the disk for reading. One that is missing or has been cut short is damaged.
func (d Dir) OpenDisk() (*os.File, error) {
	disk, err := os.Open(d.Disk())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errkind.Damaged.Errorf("%s is missing; restore it, or remove the session", d.Disk())
	} else if err != nil {
		return nil, err
	}
	info, err := disk.Stat()
	if err == nil && info.Size() < max(trim.Size(disk), DiskUnit) {
		err = errkind.Damaged.Errorf(
			"%s has been cut short, to %d bytes; restore it whole, or remove the session", d.Disk(), info.Size())
	}
	if err != nil {
		disk.Close()
		return nil, err
	}
	return disk, nil
}

// CheckDisk returns the error that OpenDisk would.
func (d Dir) CheckDisk() error {
	disk, err := d.OpenDisk()
	if err != nil {
		return err
	}
	return disk.Close()
}

// CopyDisk gives a scratch directory a copy of another's disk, which must not change meanwhile. The copy leaves out
// the free blocks, and so what was deleted. It asks to be promised the room, unless the copy is a reflink.
func (d Dir) CopyDisk(ctx context.Context, from Dir, promise func(needed int64) (done func(), _ error)) error {
	src, err := from.OpenDisk()
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(d.Disk(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer dst.Close()
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
		return d.TrimDisk()
	}
	var used int64
	if err := trim.UsedExtents(src, func(start, end int64) error { used += end - start; return nil }); err != nil {
		return err
	}
	done, err := promise(used)
	if err != nil {
		return err
	}
	defer done()
	info, err := src.Stat()
	if err != nil {
		return err
	}
	err = sparse.Walk(ctx, src, trim.UsedExtents, func(offset int64, data []byte) error {
		_, err := dst.WriteAt(data, offset)
		return err
	})
	return errors.Join(err, dst.Truncate(info.Size()), dst.Close())
}

// ReplaceDisk moves a scratch directory's disk in place of this directory's, in one step.
func (d Dir) ReplaceDisk(scratch Dir) error {
	if err := durable.Sync(scratch.Disk()); err != nil {
		return err
	}
	if err := os.Rename(scratch.Disk(), d.Disk()); err != nil {
		return err
	}
	return durable.Sync(string(d))
}

// DiskIsMounted reports whether the last guest has neither unmounted nor frozen the disk.
func (d Dir) DiskIsMounted() bool {
	disk, err := os.Open(d.Disk())
	if err != nil {
		return false
	}
	defer disk.Close()
	return trim.IsMounted(disk)
}

// TrimDisk gives the blocks that the guest has freed back to the host. Its VM must be stopped, or gone.
func (d Dir) TrimDisk() error {
	disk, err := os.OpenFile(d.Disk(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := trim.Disk(disk); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// LockDisk takes the lock that a VMM must hold to write to the disk, and grows the disk to size.
func (d Dir) LockDisk(size int64) (*os.File, error) {
	lock, err := d.OpenDisk()
	if err != nil {
		return nil, err
	}
	// A process that forked while the last holder had the lock shares it until it execs.
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	for deadline := time.Now().Add(2 * time.Second); errors.Is(err, unix.EWOULDBLOCK) && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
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
		err = os.Truncate(d.Disk(), size)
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
