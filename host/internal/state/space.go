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

// CheckWritable returns the free bytes for a store in dir, or an error that says why a store can't be opened there.
// It creates nothing.
func CheckWritable(dir string) (int64, error) {
	var stats unix.Statfs_t
	for _, path := range []string{filepath.Join(dir, "images"), filepath.Join(dir, "throwaway"), dir} {
		// With the trailing slash, Access fails unless the path is a directory.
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

// FreeSpace returns the free bytes in the store's file system, or zero if it can't tell.
func (s *Store) FreeSpace() int64 { return s.fs.FreeSpace(s.dir) }

func (s *Store) ballastFile() string { return filepath.Join(s.dir, "spare") }

// KeepBallast reserves disk space in a file, the ballast, which DropBallast frees when the space is needed.
// The ballast takes size bytes, or half of the free space if that is less.
// A throwaway store keeps no ballast, since nothing in it has to be saved.
func (s *Store) KeepBallast(size int64) {
	kept := sparse.Allocated(s.ballastFile())
	size = min(size, kept+s.FreeSpace()/2)
	if s.throwawayDir != "" || kept >= size {
		return
	}
	if file, err := s.fs.Open(s.ballastFile(), os.O_WRONLY|os.O_CREATE); err == nil {
		defer file.Close()
		_ = unix.Fallocate(int(file.Fd()), 0, 0, size)
	}
}

// DropBallast frees the space that KeepBallast took.
func (s *Store) DropBallast() { _ = s.fs.RemoveAll(s.ballastFile()) }
