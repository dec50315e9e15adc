//go:build linux

package tenant

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// These limit what seed copies, since the copies take memory that the tenant's cgroup doesn't count.
const (
	maxSeedEntries = 1000
	maxSeedBytes   = 4 << 20
)

// seed copies the directories, files and links in the directory hidden to target, the tmpfs that is mounted over
// it. They keep their owners and modes. Servers' images come with such directories, as in /run/postgresql.
//
// It copies all that it can, and returns the first error.
func seed(target string, hidden *os.File) error {
	budget := seedBudget{entries: maxSeedEntries, bytes: maxSeedBytes}
	return budget.copyDir(target, hidden)
}

// A seedBudget is how much more seed may copy.
type seedBudget struct {
	entries int
	bytes   int64
}

func (b *seedBudget) copyDir(target string, source *os.File) (first error) {
	for {
		names, err := source.Readdirnames(1)
		if errors.Is(err, io.EOF) {
			return first
		}
		if err != nil {
			return cmp.Or(first, err)
		}
		if b.entries == 0 {
			return cmp.Or(first, fmt.Errorf("there are over %d", maxSeedEntries))
		}
		b.entries--
		if path := target + "/" + names[0]; path != wire.Shared {
			first = cmp.Or(first, b.copyEntry(path, int(source.Fd()), names[0]))
		}
	}
}

// copyEntry copies the entry with that name in the directory dir to target.
func (b *seedBudget) copyEntry(target string, dir int, name string) error {
	var info unix.Stat_t
	if err := unix.Fstatat(dir, name, &info, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("%s: %w", target, err)
	}
	chown := func() error { return os.Lchown(target, int(info.Uid), int(info.Gid)) }
	switch kind := info.Mode & unix.S_IFMT; kind {
	case unix.S_IFLNK:
		link := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, name, link)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		if err := os.Symlink(string(link[:n]), target); err != nil {
			return err
		}
		return chown()
	case unix.S_IFDIR, unix.S_IFREG:
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		source := os.NewFile(uintptr(fd), target)
		defer source.Close()
		if kind == unix.S_IFREG {
			err = b.copyFile(target, source, info.Size)
		} else if err = os.Mkdir(target, 0o700); errors.Is(err, os.ErrExist) {
			return b.copyDir(target, source) // a mount point, which keeps its own mode
		} else if err == nil {
			err = b.copyDir(target, source)
		}
		return cmp.Or(err, chown(), unix.Chmod(target, info.Mode&0o7777))
	default:
		return nil // a socket or the like, left by a process that ran while the image was built
	}
}

func (b *seedBudget) copyFile(target string, source *os.File, size int64) error {
	if size > b.bytes {
		return fmt.Errorf("with %s, they have over %d MiB", target, maxSeedBytes>>20)
	}
	b.bytes -= size
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(file, source)
	return err
}
