//go:build linux

package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/sparse"
)

// Room returns how many bytes are free for a store in dir, or why it can't be opened. It creates nothing.
func Room(dir string) (int64, error) {
	var stats unix.Statfs_t
	for _, path := range []string{filepath.Join(dir, "images"), filepath.Join(dir, "throwaway"), dir} {
		// The slash makes it an error to be anything but a directory.
		err := unix.Access(path+"/", unix.W_OK|unix.X_OK)
		for errors.Is(err, fs.ErrNotExist) && path != "/" {
			path = filepath.Dir(path)
			err = unix.Access(path+"/", unix.W_OK|unix.X_OK)
		}
		if err == nil {
			err = unix.Statfs(path, &stats)
		}
		if err != nil {
			return 0, fmt.Errorf("can't write to %s: %w; name a directory that you can write to in WAXVM_DIR", path, err)
		}
	}
	return int64(stats.Bavail) * stats.Bsize, nil
}

// Free returns how many bytes are free for the store, or zero if that can't be told.
func (s *Store) Free() int64 {
	var stats unix.Statfs_t
	_ = unix.Statfs(s.dir, &stats)
	return int64(stats.Bavail) * stats.Bsize
}

func (s *Store) spareFile() string { return filepath.Join(s.dir, "spare") }

// KeepSpare takes up so many bytes until DropSpare, or half of what is free if that is less.
func (s *Store) KeepSpare(size int64) {
	kept := sparse.Allocated(s.spareFile())
	if size = min(size, kept+s.Free()/2); kept >= size {
		return
	}
	if file, err := os.OpenFile(s.spareFile(), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		defer file.Close()
		_ = unix.Fallocate(int(file.Fd()), 0, 0, size)
	}
}

// DropSpare frees what KeepSpare took.
func (s *Store) DropSpare() { _ = os.Remove(s.spareFile()) }
