package images

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

const (
	imageSuffix   = ".img"
	namePrefix    = "name-"
	assetPrefix   = "asset-"
	scratchPrefix = ".scratch-"
)

// A Store is a directory of images. It keeps no file open, so it needs no closing.
type Store struct {
	Dir   string
	Arch  string         // the architecture that every image must be for
	Users iter.Seq[User] // yields every user of an image; it must not take a lock
	Stock *Store         // the store that has the host's stock images and assets; nil if that is this store

	Volume Volume // nil unless several machines share the directory
}

// Path returns where the image with that digest is, or would be.
func (s Store) Path(digest string) string {
	return filepath.Join(s.Dir, strings.TrimPrefix(digest, digestPrefix)+imageSuffix)
}

// digestOf returns the digest that an image's file name stands for.
func digestOf(file string) string { return digestPrefix + strings.TrimSuffix(file, imageSuffix) }

// List returns an entry for each name, in order, and then an entry for each image that has no name.
func (s Store) List() ([]Entry, error) {
	if err := s.Sweep(); err != nil {
		return nil, err
	}
	entries, err := s.entries()
	users := map[string][]string{}
	for user := range s.Users {
		for _, digest := range slices.Compact(slices.Sorted(slices.Values(user.Digests))) {
			users[digest] = append(users[digest], user.Name)
		}
	}
	for i, entry := range entries {
		entries[i].Users = slices.Sorted(slices.Values(users[entry.Digest]))
	}
	return entries, err
}

// entries is List without the users, which take a look at every session.
func (s Store) entries() (entries []Entry, _ error) {
	err := s.unchanging(func() error {
		found, err := s.scan()
		for link, digest := range found.links {
			if strings.HasPrefix(link, hiddenPrefix) {
				continue
			}
			name, stored := strings.CutPrefix(link, namePrefix)
			if !stored {
				if name = strings.TrimPrefix(link, assetPrefix); found.links[namePrefix+name] != "" {
					name = ""
				}
			}
			entries = append(entries, Entry{Name: name, Digest: digest})
		}
		for _, digest := range found.unnamed() {
			entries = append(entries, Entry{Digest: digest})
		}
		return err
	})
	for i, entry := range entries {
		if info, err := os.Stat(s.Path(entry.Digest)); err == nil {
			entries[i].Size = info.Size()
		}
	}
	const afterEveryName = "~"
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(cmp.Or(a.Name, afterEveryName), cmp.Or(b.Name, afterEveryName)), cmp.Compare(a.Digest, b.Digest))
	})
	return entries, err
}

// Get returns the entry of the image that has a name or a digest, with its settings.
func (s Store) Get(_ context.Context, nameOrDigest string) (Entry, error) {
	entries, err := s.entries()
	if err != nil {
		return Entry{}, err
	}
	if IsDigest(nameOrDigest) { // List leaves out a stock image that has no name, even if a session uses it
		if info, err := os.Stat(s.Path(nameOrDigest)); err == nil {
			entries = append(entries, Entry{Digest: nameOrDigest, Size: info.Size()})
		}
	}
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == nameOrDigest || e.Digest == nameOrDigest })
	if i < 0 || nameOrDigest == "" {
		return Entry{}, errkind.NotFound.Errorf("no image %.80q; `waxvm image ls` lists them", nameOrDigest)
	}
	config, err := s.Check(entries[i].Digest)
	if err != nil {
		return Entry{}, errkind.Damaged.Errorf("%v; build it again", err)
	}
	entries[i].Config = &config
	return entries[i], nil
}

// Names returns the names that have been given to images, in no order.
func (s Store) Names() (names []string, _ error) {
	found, err := s.scan()
	for link := range found.links {
		if name, ok := strings.CutPrefix(link, namePrefix); ok {
			names = append(names, name)
		}
	}
	return names, err
}

// Remove removes a name. It also deletes the image, unless the image has another name, a pin or a user.
func (s Store) Remove(name string) error {
	if err := protocol.CheckName("image", name); err != nil {
		return err
	}
	err := s.locked(func() error {
		err := os.Remove(filepath.Join(s.Dir, namePrefix+name))
		if errors.Is(err, fs.ErrNotExist) {
			err = os.Remove(filepath.Join(s.Dir, assetPrefix+name))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return errkind.NotFound.Errorf("no image %q; `waxvm image ls` lists them", name)
		} else if err != nil {
			return err
		}
		return durable.Sync(s.Dir)
	})
	if err != nil {
		return err
	}
	return s.Sweep()
}

// link points a link at an image, durably. The caller holds the store's lock.
func (s Store) link(link, digest string) error {
	scratch := filepath.Join(s.Dir, scratchPrefix+"link")
	_ = os.Remove(scratch)
	if err := os.Symlink(filepath.Base(s.Path(digest)), scratch); err != nil {
		return err
	}
	if err := os.Rename(scratch, filepath.Join(s.Dir, link)); err != nil {
		return err
	}
	return durable.Sync(s.Dir)
}

// follow returns the digest that a link leads to.
func (s Store) follow(link string) (string, error) {
	file, err := os.Readlink(filepath.Join(s.Dir, link))
	return digestOf(file), err
}

// locked calls do while holding the store's lock, which every change to the store needs.
func (s Store) locked(do func() error) error { return s.withLock(unix.LOCK_EX, do) }

// unchanging calls do while sharing the store's lock, which is enough to read the store or to pin an image.
func (s Store) unchanging(do func() error) error { return s.withLock(unix.LOCK_SH, do) }

func (s Store) withLock(how int, do func() error) error {
	unlock, err := s.lock(s.Dir, how)
	if err != nil {
		return err
	}
	defer unlock()
	return do()
}

// lock locks the store's directory or something in it.
func (s Store) lock(path string, how int) (unlock func(), _ error) {
	if s.Volume != nil {
		return s.Volume.Lock(path, how)
	}
	return flock(path, how)
}

// flock opens a file or directory and calls flock(2) on it, with the operation how.
func flock(path string, how int) (unlock func(), _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), how)
	for errors.Is(err, unix.EINTR) {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return func() {
		// A child between fork and exec shares the descriptor, so closing it might not release the lock yet.
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		file.Close()
	}, nil
}
