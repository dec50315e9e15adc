//go:build linux

package disks

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// removeTree deletes a directory and all that is in it, or as much as it can before ctx ends. It follows no link inside.
//
// The tenant can make a tree so deep that os.RemoveAll would use up the init's memory. So removeTree descends only
// a few levels at a time. It moves any deeper directory to the top, for another pass.
func removeTree(ctx context.Context, path string) error {
	for {
		top, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		err = emptyDir(ctx, int(top.Fd()), top, 0)
		top.Close()
		if err != nil {
			return err
		}
		if err := unix.Rmdir(path); !errors.Is(err, unix.ENOTEMPTY) {
			return err
		}
	}
}

func emptyDir(ctx context.Context, top int, dir *os.File, depth int) error {
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(64)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := removeEntry(ctx, top, int(dir.Fd()), name, depth); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func removeEntry(ctx context.Context, top, parent int, name string, depth int) error {
	const maxDepth = 32
	if err := unix.Unlinkat(parent, name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	if depth == maxDepth {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		return unix.Renameat(parent, name, top, "inode-"+strconv.FormatUint(stat.Ino, 10))
	}
	if err := emptyDir(ctx, top, dir, depth+1); err != nil {
		return err
	}
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}
