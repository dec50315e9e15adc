package images

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
)

// LockBuild waits for the lock on building an image name, which must be valid. Processes that need the same
// image use the lock to build it only once. The lock is a flock on a scratch directory, so it ends if its process dies.
func (s Store) LockBuild(ctx context.Context, name string) (unlock func(), _ error) {
	path := filepath.Join(s.Dir, scratchPrefix+namePrefix+name)
	for {
		// A sweep deletes the directory unless it is locked, so making it and locking it need the store's lock.
		// Waiting for it must happen outside the store's lock, which the current builder needs in order to finish.
		var unlockDir func()
		err := s.locked(func() (err error) {
			if err := os.MkdirAll(path, 0o700); err != nil {
				return err
			}
			unlockDir, err = s.lock(path, unix.LOCK_EX|unix.LOCK_NB)
			return err
		})
		if err == nil {
			return func() {
				unlockDir()
				_ = s.Sweep() // deletes the directory; a later sweep tries again
			}, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, err
		}
		if err := s.waitUnlocked(ctx, path); err != nil {
			return nil, err
		}
	}
}

// waitUnlocked waits until path is unlocked or gone. A flock can't be canceled, so if ctx ends first,
// a goroutine stays behind until the lock's holder releases it.
func (s Store) waitUnlocked(ctx context.Context, path string) error {
	done := make(chan error, 1)
	go func() {
		unlock, err := s.lock(path, unix.LOCK_EX)
		if err == nil {
			unlock()
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		if errors.Is(err, fs.ErrNotExist) || errkind.Unreachable.Matches(err) { // a build outlasts the wait for a fleet's lock
			return nil
		}
		return err
	}
}
