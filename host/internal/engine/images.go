//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"slices"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/quota"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// Images returns the project's store of images.
func (p *Project) Images() images.Store { return p.env.Store.Images }

// AddImage stores the image file that r reads, under a name. It trusts nothing that it reads.
func (p *Project) AddImage(ctx context.Context, name string, r io.Reader) (images.Entry, error) {
	if err := p.checkImageNames(name); err != nil {
		return images.Entry{}, err
	}
	claim, err := p.env.Quota.ClaimImage(0)
	if err != nil {
		return images.Entry{}, err
	}
	defer claim.Release()
	return p.Images().Build(ctx, name, func(dst string) error {
		file, err := os.Create(dst)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := p.copyWithinLimits(file, r, claim); err != nil {
			return err
		}
		_, err = p.Images().Verify(ctx, dst)
		if failure, ok := errors.AsType[*fs.PathError](err); ok && !state.IsTransient(err) {
			return errkind.Invalid.Errorf("the file can't be stored as an image: %v", failure.Err)
		}
		return err
	})
}

// copyWithinLimits stops at the limit of an image's size, at the project's quota, and before the host's disk is too full.
func (p *Project) copyWithinLimits(w io.Writer, r io.Reader, claim *quota.Claim) error {
	const piece = 16 << 20
	for copied := int64(0); copied <= images.MaxSize; copied += piece {
		if err := cmp.Or(claim.Resize(copied+piece), p.env.DiskBudget.Check(piece)); err != nil {
			return err
		}
		if _, err := io.CopyN(w, r, piece); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return errkind.Invalid.Errorf("an image file can have up to %s", printable.Size(images.MaxSize))
}

// AddStockImage gives a name to a stock image, which the host builds once for each version of waxvm.
// A build takes minutes and serves every project, so once it has begun it goes on even if ctx ends.
func (p *Project) AddStockImage(ctx context.Context, name, recipe string) (images.Entry, error) {
	e := p.engine
	switch {
	case !images.IsPlainRecipe(recipe):
		return images.Entry{}, errkind.Invalid.Errorf("%.80q is not a stock recipe without options, such as stock:dev; build it yourself, and add the file", recipe)
	case e.config.BuildStock == nil:
		return images.Entry{}, errkind.Invalid.Errorf("this host builds no stock images, since it has no Config.BuildStock; build it yourself, and add the file")
	}
	unlock, err := e.stockBuilds.Lock(ctx, recipe) // the store's own lock would take a thread for each caller that waits
	if err != nil {
		return images.Entry{}, err
	}
	defer unlock()
	if err := p.checkImageNames(name); err != nil {
		return images.Entry{}, err
	}
	return p.Images().AddStock(e.Context(), name, recipe, url.PathEscape(assets.Version()), func(dst string) error {
		if err := p.env.DiskBudget.Check(0); err != nil {
			return err
		}
		return e.config.BuildStock(e.Context(), recipe, dst)
	})
}

// checkImageNames limits the names of images, since a name takes none of the quota.
func (p *Project) checkImageNames(adding string) error {
	const maxNames = 4096
	names, err := p.Images().Names()
	if len(names) >= maxNames && !slices.Contains(names, adding) {
		return errkind.Exhausted.Errorf("the project's images have %d names, which is the limit; remove some", maxNames)
	}
	return err
}
