package images

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// contents are what a store's directory holds.
type contents struct {
	digests   []string
	links     map[string]string // from a link's file name to its image's digest
	scratches []string          // the paths of the scratch directories
}

func (s Store) scan() (contents, error) {
	found := contents{links: map[string]string{}}
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		switch file := entry.Name(); {
		case strings.HasPrefix(file, scratchPrefix):
			found.scratches = append(found.scratches, filepath.Join(s.Dir, file))
		case strings.HasPrefix(file, namePrefix), strings.HasPrefix(file, assetPrefix):
			digest, err := s.follow(file)
			if errors.Is(err, os.ErrNotExist) { // it has just been removed, and the caller doesn't hold the lock
				continue
			} else if err != nil {
				return found, err
			}
			found.links[file] = digest
		case IsDigest(digestOf(file)):
			found.digests = append(found.digests, digestOf(file))
		}
	}
	return found, err
}

// unnamed returns the digests of the images that no link points to.
func (c contents) unnamed() []string {
	named := slices.Collect(maps.Values(c.links))
	return slices.DeleteFunc(slices.Clone(c.digests), func(digest string) bool { return slices.Contains(named, digest) })
}

// Sweep removes the images that no name, pin or user needs, and the scratch directories of builds that were killed.
func (s Store) Sweep() error {
	// Finding the users can take long, and usually shows that there is nothing to remove. So the first look takes no lock.
	if found, err := s.scan(); err == nil && len(found.scratches) == 0 && len(s.withoutUsers(found.unnamed())) == 0 {
		return nil
	}
	if s.Volume != nil {
		return s.sweepVolume()
	}
	return s.locked(s.sweep)
}

// sweep is Sweep for a caller that holds the store's lock. On a volume it does nothing, since that lock must be brief.
func (s Store) sweep() error {
	if s.Volume != nil {
		return nil
	}
	unpinned, err := s.sweepScratches()
	for _, digest := range s.withoutUsers(unpinned) {
		err = errors.Join(err, os.Remove(s.Path(digest)))
	}
	return err
}

// sweepScratches needs the store's lock. It also returns the images that have neither a name nor a pin.
func (s Store) sweepScratches() (unpinned []string, _ error) {
	found, err := s.scan()
	if err != nil {
		return nil, err
	}
	for _, scratch := range slices.DeleteFunc(found.scratches, s.isLocked) {
		err = errors.Join(err, os.RemoveAll(scratch))
	}
	// A user is recorded before its pin is released. Checking the pins first and the users second thus misses neither.
	return slices.DeleteFunc(found.unnamed(), func(digest string) bool { return s.isLocked(s.Path(digest)) }), err
}

// withoutUsers returns those of the digests that no user has. It overwrites the slice.
func (s Store) withoutUsers(digests []string) []string {
	if len(digests) == 0 {
		return nil
	}
	for user := range s.Users {
		digests = slices.DeleteFunc(digests, func(digest string) bool { return user.Unknown || slices.Contains(user.Digests, digest) })
		if len(digests) == 0 {
			break
		}
	}
	return digests
}

// isLocked reports whether a build or a pin has locked path. No build or pin can begin while the store is locked.
func (s Store) isLocked(path string) bool {
	unlock, err := s.lock(path, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		unlock()
	}
	return err != nil && !errors.Is(err, os.ErrNotExist)
}
