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
// a copy can be abandoned at any point. Its steps are Prefill if a guest is running on the source, Finish, and Trim.
type Copy struct {
	dst, src *os.File
	reserve  ReserveFunc

	noReflink bool         // Prefill has found that the file system can't share blocks
	copied    blockSet     // the blocks of dst that may hold anything but zeros
	files     fingerprints // dst has the data of each file that still has its fingerprint from here
}

// NewCopy returns a copy of src into the empty file dst, which must be open for reading too.
// Except for a reflink, the copy reserves disk space before it writes.
func NewCopy(dst, src *os.File, reserve ReserveFunc) *Copy {
	return &Copy{dst: dst, src: src, reserve: reserve, copied: blockSet{}}
}

// Prefill copies most of the disk while its guest runs, so that Finish has little left to do. In each pass,
// it freezes the disk only to find out what to copy. Passes repeat while they get much shorter.
func (c *Copy) Prefill(ctx context.Context, whileFrozen FreezeFunc) error {
	const shortPass = 32 << 20
	if !c.noReflink && c.canReflink() {
		return nil
	}
	c.noReflink = true
	for previous := int64(math.MaxInt64); ; {
		var stale blockSet
		err := whileFrozen(ctx, func(ctimesAdvance bool) (err error) {
			if ctimesAdvance {
				stale, err = c.findStale(ctx)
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

func (c *Copy) canReflink() bool {
	const wholeBlocks = 1 << 20 // on any file system
	return unix.IoctlFileCloneRange(int(c.dst.Fd()), &unix.FileCloneRange{Src_fd: int64(c.src.Fd()), Src_length: wholeBlocks}) == nil
}

// Finish makes the copy equal to the source in every block that is in use. The source must not change meanwhile.
func (c *Copy) Finish(ctx context.Context) error {
	if !c.noReflink {
		if unix.IoctlFileClone(int(c.dst.Fd()), int(c.src.Fd())) == nil {
			return nil
		}
		if err := c.dst.Truncate(0); err != nil { // a reflink can fail halfway
			return err
		}
	}
	stale, err := c.findStale(ctx)
	if err != nil {
		return err
	}
	return c.refresh(ctx, stale)
}

// Trim removes the data in the finished copy's free blocks. The source may change meanwhile.
func (c *Copy) Trim() error {
	if err := Trim(c.dst); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	free := func(disk *os.File, visit func(start, end int64) error) error { return extents(disk, true, visit) }
	return sparse.Walk(context.Background(), c.dst, free, func(offset int64, data []byte) error {
		clear(data)
		_, err := c.dst.WriteAt(data, offset)
		return err
	})
}

// findStale returns the blocks that are in use, and in which the copy may differ from the source.
// The caller must then refresh those blocks, or abandon the copy.
func (c *Copy) findStale(ctx context.Context) (blockSet, error) {
	// A block that has been copied may have become a hole since, so it is a candidate too.
	candidates := blockSet{}
	candidates.addAll(c.copied)
	err := sparse.Extents(c.src, func(start, end int64) error {
		candidates.add(start/blockSize, end/blockSize)
		return nil
	})
	if err != nil {
		return nil, err
	}
	info, err := c.src.Stat()
	if err != nil {
		return nil, err
	}
	system := readSuperblock(c.src)
	system.blocks = min(system.blocks, info.Size()/blockSize) // the guest wrote that number
	unchanged, files, err := system.unchangedFiles(ctx, c.files)
	if err != nil {
		return nil, err
	}
	c.files = files
	return system.inUse(candidates.without(unchanged)), c.dst.Truncate(info.Size())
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
