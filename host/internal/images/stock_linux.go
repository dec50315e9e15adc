package images

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A host keeps one copy of each stock image and asset, however many projects use it. The copy is in the default
// project's store, under a hidden link, which no request can list, move or remove. Other stores get hard links to its file.

// hiddenPrefix starts a link that List leaves out. No valid name starts with a dot.
const hiddenPrefix = assetPrefix + "."

func (s Store) stock() Store { return *cmp.Or(s.Stock, &s) }

// AddStock gives a name to a stock image. Unless the host has that version of the recipe already,
// AddStock first calls write to create the image file at dst.
func (s Store) AddStock(ctx context.Context, name, recipe, version string, write func(dst string) error) (Entry, error) {
	if err := protocol.CheckName("image", name); err != nil {
		return Entry{}, err
	}
	pins := s.stock().NewPins()
	defer pins.Release()
	digest, err := pins.stockImage(ctx, recipe, version, write)
	if err != nil {
		return Entry{}, err
	}
	info, err := os.Stat(s.stock().Path(digest))
	if err != nil {
		return Entry{}, err
	}
	return Entry{Name: name, Digest: digest, Size: info.Size()}, s.locked(func() error { return s.linkStock(namePrefix+name, digest) })
}

// stockImage pins a version of a stock image, and builds it if need be. A new version replaces the others.
func (p *Pins) stockImage(ctx context.Context, recipe, version string, write func(dst string) error) (digest string, _ error) {
	s, anyVersion := p.store, hiddenPrefix+recipe+"@"
	link := anyVersion + version
	unlock, err := s.LockBuild(ctx, "."+recipe)
	if err != nil {
		return "", err
	}
	defer unlock()
	if err := s.locked(func() error {
		digest, _ = s.follow(link)
		if _, err := s.Check(digest); err != nil {
			return err
		}
		return p.pin(digest)
	}); err == nil {
		return digest, nil
	}
	info, err := s.put(ctx, link, write, func(digest string) error {
		found, err := s.scan()
		for other := range found.links {
			if strings.HasPrefix(other, anyVersion) && other != link {
				err = errors.Join(err, os.Remove(filepath.Join(s.Dir, other)))
			}
		}
		return errors.Join(err, p.pin(digest))
	})
	return info.Digest, err
}

// stockAsset is Asset for a store that takes its assets from another.
func (p *Pins) stockAsset(ctx context.Context, name, path string) (string, error) {
	pins := p.store.Stock.NewPins()
	defer pins.Release()
	digest, err := pins.Asset(ctx, "."+strings.TrimPrefix(name, "."), path)
	if err != nil {
		return "", err
	}
	return digest, p.store.locked(func() error {
		if err := p.store.linkStock(assetPrefix+name, digest); err != nil {
			return err
		}
		return p.pin(digest)
	})
}

// linkStock points a link at an image that is pinned in the stock store. The caller holds this store's lock.
func (s Store) linkStock(link, digest string) error {
	if _, err := s.Check(digest); err != nil {
		_ = os.Remove(s.Path(digest)) // it is missing or damaged
		if err := errors.Join(os.Link(s.stock().Path(digest), s.Path(digest)), durable.Sync(s.Dir)); err != nil {
			return err
		}
	}
	if err := s.link(link, digest); err != nil {
		return err
	}
	_ = s.sweep() // frees the image that had the link before; a later sweep tries again
	return nil
}

// OwnSize returns the bytes that the store's images take, except for today's stock images and assets.
// It takes no lock, so that one project's changes can't hold up another's check of its quota.
func (s Store) OwnSize() (size int64, _ error) {
	own, ownErr := s.scan()
	stock, stockErr := s.stock().scan()
	if err := cmp.Or(ownErr, stockErr); err != nil {
		return 0, err
	}
	maps.DeleteFunc(stock.links, func(link, _ string) bool { return !strings.HasPrefix(link, assetPrefix) })
	shared := slices.Collect(maps.Values(stock.links))
	for _, digest := range own.digests {
		info, err := os.Stat(s.Path(digest))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		if err == nil && !slices.Contains(shared, digest) {
			size += info.Size()
		}
	}
	return size, nil
}
