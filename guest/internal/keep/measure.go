//go:build linux

package keep

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"
)

// maxCounted bounds the memory of a measurement. Past so many hard-linked files, each name counts for its share of its file.
const maxCounted = 1 << 16

// A Size is an amount of a file system's space and inodes.
type Size struct{ Bytes, Files int64 }

// Measure returns about how much a copy of some paths under root would take. It returns a Refusal if they can't be kept.
func Measure(root string, paths []string) (Size, error) {
	top, err := openRoot(root)
	if err != nil {
		return Size{}, err
	}
	defer top.Close()
	m := measurement{counted: map[uint64]bool{}}
	err = top.eachKept(paths, m.add)
	return m.Size, err
}

type measurement struct {
	Size
	counted map[uint64]bool // the inodes that have several names
}

func (m *measurement) add(e entry) error {
	stat, err := e.stat()
	if err = cmp.Or(err, refuseDevice(e, &stat)); err != nil {
		return err
	}
	isDir, bytes := stat.Mode&unix.S_IFMT == unix.S_IFDIR, stat.Blocks*512
	switch {
	case isDir || stat.Nlink < 2:
	case m.counted[stat.Ino]:
		return nil
	case len(m.counted) < maxCounted:
		m.counted[stat.Ino] = true
	default:
		bytes /= int64(stat.Nlink)
	}
	m.Bytes += bytes
	m.Files++
	if !isDir {
		return nil
	}
	d, err := e.openDir()
	if err != nil {
		return err
	}
	defer d.Close()
	return d.each(func(name string) error {
		// A tenant that is running may have removed or replaced the file meanwhile.
		if err := m.add(entry{d, name}); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
		return nil
	})
}
