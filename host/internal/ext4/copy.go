//go:build linux

package ext4

import (
	"context"
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/sparse"
)

// A ReserveFunc sets disk space aside until release is called.
type ReserveFunc func(ctx context.Context, size int64) (release func(), _ error)

// A FreezeFunc calls do while a running guest keeps its disk clean and unchanged. It tells do whether the guest
// promises that a file's ctime will change with any later write.
type FreezeFunc func(ctx context.Context, do func(ctimesAdvance bool) error) error

// A Copy copies a disk, by reflink if the host's file system can do that. It never writes to the source, so
// a copy can be abandoned at any point. Its steps are Prefill if a guest is running on the source, Finish, and Scrub.
type Copy struct {
	dst, src *os.File
	reserve  ReserveFunc
	punch    func(*os.File, blockSet) error // tests replace it

	noReflink bool         // Prefill has found that the file system can't share blocks
	scrubbed  bool         // dst holds no deleted data, because Finish alone has chosen its blocks
	copied    blockSet     // the blocks of dst that may hold anything but zeros
	files     fingerprints // dst has the data of each file that still has its fingerprint from here
}

// NewCopy returns a copy of src into the empty file dst, which must be open for reading too.
// Except for a reflink, the copy reserves disk space before it writes.
func NewCopy(dst, src *os.File, reserve ReserveFunc) *Copy {
	return &Copy{dst: dst, src: src, reserve: reserve, punch: punch, copied: blockSet{}}
}

// Prefill copies most of the disk while its guest runs, so that Finish has little left to do. In each pass,
// it freezes the disk only to find out what to copy. Passes repeat while they get much shorter.
func (c *Copy) Prefill(ctx context.Context, whileFrozen FreezeFunc) error {
	const shortPass = 32 << 20
	if !c.noReflink {
		canReflink := c.tryReflink()
		// A reflink can fail halfway, and the rest of the copy relies on an empty file.
		if err := c.dst.Truncate(0); err != nil || canReflink {
			return err
		}
	}
	c.noReflink = true
	for previous := int64(math.MaxInt64); ; {
		var stale blockSet
		err := whileFrozen(ctx, func(ctimesAdvance bool) (err error) {
			if ctimesAdvance {
				stale, err = c.findStale(ctx, fingerprints{})
			}
			return err
		})
		if err != nil || stale == nil {
			return err
		}
		size := stale.size()
		if err := c.refresh(ctx, stale); err != nil || size <= shortPass || size > previous/2 {
			return err
		}
		previous = size
	}
}

func (c *Copy) tryReflink() bool {
	const wholeBlocks = 1 << 20 // on any file system
	return unix.IoctlFileCloneRange(int(c.dst.Fd()), &unix.FileCloneRange{Src_fd: int64(c.src.Fd()), Src_length: wholeBlocks}) == nil
}

// Finish makes the copy equal to the source in every block that a guest can read. The source must not change meanwhile.
func (c *Copy) Finish(ctx context.Context) error {
	if !c.noReflink {
		if unix.IoctlFileClone(int(c.dst.Fd()), int(c.src.Fd())) == nil {
			return nil
		}
		if err := c.dst.Truncate(0); err != nil { // a reflink can fail halfway
			return err
		}
	}
	c.scrubbed = len(c.copied) == 0
	stale, err := c.findStale(ctx, nil)
	if err != nil {
		return err
	}
	return c.refresh(ctx, stale)
}

// Scrub removes the deleted data from the finished copy: that in its free blocks, and in its files' unwritten
// extents. The source may change meanwhile.
func (c *Copy) Scrub(ctx context.Context) error {
	if c.scrubbed {
		return nil
	}
	return scrub(ctx, c.dst, c.punch)
}

// Scrub is [Copy.Scrub] for a disk that a guest has used since it was copied. Nothing else may write to the disk meanwhile.
func Scrub(ctx context.Context, disk *os.File) error { return scrub(ctx, disk, punch) }

func scrub(ctx context.Context, disk *os.File, punch func(*os.File, blockSet) error) error {
	data, live, err := liveBlocks(ctx, disk)
	if err != nil {
		return err
	}
	dead := data.without(live)
	if err := punch(disk, dead); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return sparse.Walk(ctx, disk, dead.extents, func(offset int64, data []byte) error {
		clear(data)
		_, err := disk.WriteAt(data, offset)
		return err
	})
}

// findStale returns the blocks that the copy needs, and in which it may differ from the source. It stores
// the files' fingerprints in now, which is nil if no pass will follow.
// The caller must then refresh those blocks, or abandon the copy.
func (c *Copy) findStale(ctx context.Context, now fingerprints) (blockSet, error) {
	candidates, err := dataBlocks(c.src)
	if err != nil {
		return nil, err
	}
	candidates.addAll(c.copied) // a block that has been copied may have become a hole since
	info, err := c.src.Stat()
	if err != nil {
		return nil, err
	}
	stale, err := readSuperblock(c.src).toCopy(ctx, candidates, c.files, now)
	if err != nil {
		return nil, err
	}
	c.files = now
	return stale, c.dst.Truncate(info.Size())
}

// refresh copies some blocks. Of those that it has copied before, it writes only the ones that differ.
func (c *Copy) refresh(ctx context.Context, stale blockSet) error {
	missing := stale.without(c.copied)
	release, err := c.reserve(ctx, missing.size())
	if err != nil {
		return err
	}
	defer release()
	c.copied.addAll(missing)
	err = sparse.Walk(ctx, c.src, missing.extents, func(offset int64, data []byte) error {
		_, err := c.dst.WriteAt(data, offset)
		return err
	})
	if err != nil {
		return err
	}
	return sparse.Update(ctx, c.dst, c.src, stale.without(missing).extents)
}
