package images

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
)

// Pins keep images in a store until their user is on record. They end with Release, or with the process.
type Pins struct {
	store   Store
	unlocks []func()
}

// NewPins returns a set that is empty.
func (s Store) NewPins() *Pins { return &Pins{store: s} }

// Release lets go of every image.
func (p *Pins) Release() {
	for _, unlock := range p.unlocks {
		unlock()
	}
	p.unlocks = nil
}

// Name pins the image that has a name now, and returns its digest. If none does, the error is of the kind NOT_FOUND.
func (p *Pins) Name(name string) (digest string, err error) {
	err = p.store.locked(func() error {
		digest, err = p.store.follow(namePrefix + name)
		if errors.Is(err, fs.ErrNotExist) {
			return errkind.NotFound.Errorf("no image %q; make it with `waxvm image build`", name)
		} else if err != nil {
			return err
		}
		if _, err := p.store.Check(digest); err != nil {
			return errkind.Damaged.Errorf("%v; build %q again", err, name)
		}
		return p.hold(digest)
	})
	return digest, err
}

// Digests pins those of the images that are in the store.
func (p *Pins) Digests(digests []string) error {
	return p.store.locked(func() error {
		for _, digest := range digests {
			if err := p.hold(digest); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
}

// Build pins the image file that write makes at dst, and gives it no name.
func (p *Pins) Build(ctx context.Context, write func(dst string) error) error {
	_, err := p.store.put(ctx, "", write, p.hold)
	return err
}

// Asset pins a copy of the image at path, and returns its digest. The copy is made at the first use,
// and stays until that asset changes.
func (p *Pins) Asset(ctx context.Context, name, path string) (string, error) {
	s, link := p.store, assetPrefix+name
	info, err := s.read(path)
	if err != nil {
		return "", err
	}
	var pinned bool
	pin := func() error {
		if _, err := s.Check(info.Digest); err != nil {
			return nil //nolint:nilerr // it has yet to be copied
		}
		pinned = true
		if linked, _ := s.follow(link); linked != info.Digest {
			if err := s.link(link, info.Digest); err != nil {
				return err
			}
			_ = s.sweep() // a later one tries again
		}
		return p.hold(info.Digest)
	}
	if err := s.locked(pin); err != nil || pinned {
		return info.Digest, err
	}
	// First uses take turns, so that those that come together make one copy.
	unlock, err := lock(path, unix.LOCK_EX)
	if err == nil {
		defer unlock()
	}
	if err := s.locked(pin); err != nil || pinned {
		return info.Digest, err
	}
	info, err = s.put(ctx, link, s.copyOf(ctx, path), p.hold)
	return info.Digest, err
}

// hold needs the store's lock.
func (p *Pins) hold(digest string) error {
	unlock, err := lock(p.store.Path(digest), unix.LOCK_SH)
	if err == nil {
		p.unlocks = append(p.unlocks, unlock)
	}
	return err
}
