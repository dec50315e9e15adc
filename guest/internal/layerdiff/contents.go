//go:build linux

package layerdiff

import (
	"bytes"
	"cmp"
	"errors"
	"iter"
	"math"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
)

// contentsDiffer compares two regular files. It doesn't read the blocks that they share, or the holes that both have.
func (c *comparison) contentsDiffer(old, current *file) (bool, error) {
	size := old.stat.Size
	if size != current.stat.Size || size == 0 {
		return size != current.stat.Size, nil
	}
	oldFile, err := old.openRegular()
	if err != nil {
		return false, err
	}
	defer oldFile.Close()
	currentFile, err := current.openRegular()
	if err != nil {
		return false, err
	}
	defer currentFile.Close()

	compare := func(start, end int64) error {
		for start < end {
			length := min(end-start, bufferSize)
			oldData, data := c.buffer(0)[:length], c.buffer(1)[:length]
			_, oldErr := oldFile.ReadAt(oldData, start)
			_, currentErr := currentFile.ReadAt(data, start)
			if err := cmp.Or(oldErr, currentErr); err != nil || !bytes.Equal(oldData, data) {
				return cmp.Or(err, errEnough)
			}
			start += length
		}
		return nil
	}
	const small = 4 << 10 // reading this much costs less than asking where it is
	if old.inImage || current.inImage || size <= small {
		err = compare(0, size)
	} else {
		err = eachUnshared(old.extents, current.extents, size, compare)
	}
	return errors.Is(err, errEnough), unlessEnough(err)
}

// An extentList calls visit with each extent of a file, in order.
type extentList func(visit func(btrfs.Extent) error) error

func (f *file) extents(visit func(btrfs.Extent) error) error {
	return f.parent.snapshot.store.Extents(f.stat.Ino, visit)
}

// eachUnshared calls visit with each range in which two files of one size are stored differently.
func eachUnshared(old, current extentList, size int64, visit func(start, end int64) error) error {
	a, b := newCursor(old), newCursor(current)
	defer a.stop()
	defer b.stop()
	for start := int64(0); start < size; {
		oldPlace, oldEnd := a.at(start)
		place, end := b.at(start)
		if err := cmp.Or(a.err, b.err); err != nil {
			return err
		}
		end = min(oldEnd, end, size)
		if oldPlace != place || place.inTree {
			if err := visit(start, end); err != nil {
				return err
			}
		}
		start = end
	}
	return nil
}

// A place is where a byte is stored. The zero place is a hole.
type place struct {
	address uint64
	offset  int64
	inTree  bool
}

// A cursor moves forward through the extents of a file.
type cursor struct {
	next   func() (btrfs.Extent, bool)
	stop   func()
	extent btrfs.Extent
	err    error
}

func newCursor(list extentList) *cursor {
	c := new(cursor)
	c.next, c.stop = iter.Pull(func(yield func(btrfs.Extent) bool) {
		c.err = list(func(e btrfs.Extent) error {
			if !yield(e) {
				return errEnough
			}
			return nil
		})
	})
	return c
}

// at returns the place of the byte at an offset, and the offset up to which the bytes after it follow in that place.
func (c *cursor) at(offset int64) (_ place, end int64) {
	for c.extent.End <= offset {
		var ok bool
		if c.extent, ok = c.next(); !ok {
			c.extent = btrfs.Extent{Start: math.MaxInt64, End: math.MaxInt64}
		}
	}
	e := c.extent
	if offset < e.Start {
		return place{}, e.Start
	}
	return place{address: e.Address, offset: e.Offset + offset - e.Start, inTree: e.Address == 0}, e.End
}
