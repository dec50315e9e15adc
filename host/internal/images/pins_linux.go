package images

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
)

// Pins keep images from being swept until their user has been recorded. A pin is a shared lock on the
// image's file, so it lasts until Release or until the process exits.
type Pins struct {
	store   Store
	unlocks []func()
}

// NewPins returns an empty set of pins.
func (s Store) NewPins() *Pins { return &Pins{store: s} }

// Release unpins every image.
func (p *Pins) Release() {
	for _, unlock := range p.unlocks {
		unlock()
	}
	p.unlocks = nil
}

// Name pins the image that has a name now, and returns its digest. If no image has the name, the error is of the kind NotFound.
func (p *Pins) Name(name string) (digest string, err error) {
	err = p.store.unchanging(func() error {
		digest, err = p.store.follow(namePrefix + name)
		if errors.Is(err, fs.ErrNotExist) {
			return errkind.NotFound.Errorf("no image %q; make it with `waxvm image build`", name)
		} else if err != nil {
			return err
		}
		if _, err := p.store.Check(digest); err != nil {
			return errkind.Damaged.Errorf("%v; build %q again", err, name)
		}
		return p.pin(digest)
	})
	return digest, err
}

// Digests pins the images with these digests. It skips any that is not in the store.
func (p *Pins) Digests(digests []string) error {
	return p.store.unchanging(func() error {
		for _, digest := range digests {
			if err := p.pin(digest); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
}

// Build stores and pins the image file that write creates at dst. The image gets no name.
func (p *Pins) Build(ctx context.Context, write func(dst string) error) error {
	_, err := p.store.put(ctx, "", write, p.pin)
	return err
}

// Asset pins the store's copy of the asset image at path, and returns its digest. The copy is made on first use,
// and stays in the store until the asset changes.
func (p *Pins) Asset(ctx context.Context, name, path string) (string, error) {
	s, link := p.store, assetPrefix+name
	info, err := s.read(path)
	if err != nil {
		return "", err
	}
	var pinned bool
	pinIfStored := func() error {
		if _, err := s.Check(info.Digest); err != nil {
			return nil //nolint:nilerr // the asset has yet to be copied
		}
		pinned = true
		if linked, _ := s.follow(link); linked != info.Digest {
			if err := s.link(link, info.Digest); err != nil {
				return err
			}
			_ = s.sweep() // a later sweep tries again
		}
		return p.pin(info.Digest)
	}
	pinIfLinked := func() error { // the usual case, which changes nothing
		if linked, _ := s.follow(link); linked != info.Digest {
			return nil
		}
		return pinIfStored()
	}
	if err := s.unchanging(pinIfLinked); err != nil || pinned {
		return info.Digest, err
	}
	if err := s.locked(pinIfStored); err != nil || pinned {
		return info.Digest, err
	}
	if s.Stock != nil {
		return p.stockAsset(ctx, name, path)
	}
	// Locking the asset's file makes concurrent first uses wait for one copy, instead of each making its own.
	unlock, err := flock(path, unix.LOCK_EX)
	if err == nil {
		defer unlock()
	}
	if err := s.locked(pinIfStored); err != nil || pinned {
		return info.Digest, err
	}
	info, err = s.put(ctx, link, s.copyOf(ctx, path), p.pin)
	return info.Digest, err
}

// pin pins one image. The caller holds or shares the store's lock.
func (p *Pins) pin(digest string) error {
	unlock, err := p.store.lock(p.store.Path(digest), unix.LOCK_SH)
	if err == nil {
		p.unlocks = append(p.unlocks, unlock)
		err = p.store.reprieve(digest)
	}
	return err
}
