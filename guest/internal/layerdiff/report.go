//go:build linux

package layerdiff

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// report sends the difference at one path, if there is any.
func (c *comparison) report(path string, files [2]*file) (err error) {
	old, current, oldPath := files[0], files[1], path
	if c.renames == nil && (old == nil || current == nil) {
		if c.renames, err = c.findRenames(); err != nil {
			return err
		}
	}
	if current == nil && c.renames.nextIsRenamed() {
		return nil
	} else if old == nil {
		if oldPath, old, err = c.renames.source(current); err != nil {
			return err
		}
	}

	var d wire.Difference
	var oldErr, currentErr error
	d.Old, oldErr = c.describe(oldPath, old)
	d.New, currentErr = c.describe(path, current)
	if err := cmp.Or(oldErr, currentErr); err != nil {
		return err
	}
	bothRegular := old.is(unix.S_IFREG) && current.is(unix.S_IFREG)
	if old != nil && current != nil && !areOneImageFile(old, current) {
		if d.AttributesDiffer, err = c.attributesDiffer(old, current); err == nil && bothRegular {
			d.ContentsDiffer, err = c.contentsDiffer(old, current)
		}
	}
	if err != nil || d.Old == d.New && !d.AttributesDiffer && !d.ContentsDiffer && old.stat.Rdev == current.stat.Rdev {
		return err
	}
	d.ContentsFollow = c.request.Contents && (d.ContentsDiffer || old.is(unix.S_IFREG) != current.is(unix.S_IFREG))
	if err := wire.WriteOK(c.output, wire.DiffDifference, d.Pack()); err != nil || !d.ContentsFollow {
		return err
	}
	if err := c.sendContents(old); err != nil {
		return err
	}
	return c.sendContents(current)
}

func areOneImageFile(a, b *file) bool { return a.inImage && b.inImage && a.stat.Ino == b.stat.Ino }

func (c *comparison) describe(path string, f *file) (v wire.FileVersion, err error) {
	if f == nil {
		return v, nil
	}
	v = wire.FileVersion{Path: path, Mode: f.stat.Mode, UID: f.stat.Uid, GID: f.stat.Gid}
	if f.is(unix.S_IFREG) {
		v.Size = f.stat.Size
	} else if f.is(unix.S_IFLNK) {
		v.Target, err = f.readLink(c.buffer(0))
	}
	return v, err
}

// attributesDiffer compares the extended attributes. If a file has more of them than Linux can list, they count as different.
func (c *comparison) attributesDiffer(old, current *file) (bool, error) {
	oldNames, oldErr := c.tenantsAttributes(old)
	names, currentErr := c.tenantsAttributes(current)
	if err := cmp.Or(oldErr, currentErr); errors.Is(err, unix.E2BIG) {
		return true, nil
	} else if err != nil || !slices.Equal(oldNames, names) {
		return true, err
	}
	for _, name := range names {
		oldValue, oldErr := old.attribute(name, c.buffer(0))
		value, currentErr := current.attribute(name, c.buffer(1))
		if err := cmp.Or(oldErr, currentErr); err != nil || string(oldValue) != string(value) {
			return true, err
		}
	}
	return false, nil
}

// tenantsAttributes returns, in order, the names of a file's extended attributes that are not the overlay's.
func (c *comparison) tenantsAttributes(f *file) (names []string, _ error) {
	all, err := f.attributeNames(c.buffer(0))
	for name := range strings.SplitSeq(all, "\x00") {
		if name != "" && !strings.HasPrefix(name, c.overlayPrefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// sendContents sends nothing unless the file is regular.
func (c *comparison) sendContents(f *file) error {
	if !f.is(unix.S_IFREG) {
		return nil
	}
	opened, err := f.openRegular()
	if err != nil {
		return err
	}
	defer opened.Close()
	for left := f.stat.Size; left > 0; left -= bufferSize {
		data := c.buffer(0)[:min(left, bufferSize)]
		if _, err := io.ReadFull(opened, data); err != nil {
			return err
		}
		if err := wire.WriteOK(c.output, wire.DiffData, string(data)); err != nil {
			return err
		}
	}
	return nil
}
