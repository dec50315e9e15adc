package images

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"slices"
)

// A Volume is a file system that several machines share.
type Volume interface {
	// Lock takes the place of flock(2).
	Lock(path string, how int) (unlock func(), _ error)
	// RemoveAll fails if this machine has lost a lock that another has taken since.
	RemoveAll(path string) error
}

// A volume can have so many users that finding them takes minutes, and every boot needs the store's lock. So a sweep
// first marks the images that it may delete, and then looks for their users without the lock. An image gains a user
// only while it is pinned, and a pin removes its mark.

func (s Store) markOf(digest string) string { return s.Path(digest) + ".unused" }

func (s Store) sweepVolume() error {
	var marked []string
	token := rand.Text() // which tells this sweep's marks from those of one that began later
	err := s.locked(func() (err error) {
		marked, err = s.sweepScratches()
		for _, digest := range marked {
			err = errors.Join(err, s.reprieve(digest), os.Symlink(token, s.markOf(digest))) // a link takes no space
		}
		return err
	})
	unused := s.withoutUsers(slices.Clone(marked))
	return errors.Join(err, s.locked(func() error {
		found, err := s.scan()
		if err != nil {
			return err
		}
		for _, digest := range marked {
			if mark, _ := os.Readlink(s.markOf(digest)); mark != token {
				continue
			}
			if slices.Contains(unused, digest) && slices.Contains(found.unnamed(), digest) {
				err = errors.Join(err, s.Volume.RemoveAll(s.Path(digest)))
			}
			err = errors.Join(err, s.reprieve(digest))
		}
		return err
	}))
}

// reprieve removes an image's mark, if it has one. The caller holds or shares the store's lock.
func (s Store) reprieve(digest string) error {
	if s.Volume == nil {
		return nil
	}
	if err := os.Remove(s.markOf(digest)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
