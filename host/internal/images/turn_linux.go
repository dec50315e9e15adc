package images

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Turn waits until no other process has its turn at a valid name, so that those who need the same
// image build it once. A turn is a locked scratch directory, and so ends with its process at the latest.
func (s Store) Turn(ctx context.Context, name string) (end func(), _ error) {
	path := filepath.Join(s.Dir, scratchPrefix+namePrefix+name)
	for {
		var unlock func()
		err := s.locked(func() (err error) {
			if err = os.MkdirAll(path, 0o700); err == nil {
				unlock, err = lock(path, unix.LOCK_EX|unix.LOCK_NB)
			}
			return err
		})
		if err == nil {
			return func() { unlock(); _ = s.Sweep() }, nil
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
