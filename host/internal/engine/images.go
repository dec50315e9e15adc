//go:build linux

package engine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// Images returns the host's store of images.
func (e *Engine) Images() images.Store { return e.env.Store.Images }

// AddImage stores the image file that r reads, under a name. It trusts nothing that it reads.
func (e *Engine) AddImage(ctx context.Context, name string, r io.Reader) (images.Entry, error) {
	return e.Images().Build(ctx, name, func(dst string) error {
		file, err := os.Create(dst)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := e.copyWithinLimits(file, r); err != nil {
			return err
		}
		_, err = e.Images().Verify(ctx, dst)
		if failure, ok := errors.AsType[*fs.PathError](err); ok && !state.IsTransient(err) {
			return errkind.Invalid.Errorf("the file can't be stored as an image: %v", failure.Err)
		}
		return err
	})
}

// copyWithinLimits stops at the limit of an image's size, and before the host's disk is too full.
func (e *Engine) copyWithinLimits(w io.Writer, r io.Reader) error {
	const piece = 16 << 20
	for copied := int64(0); copied <= images.MaxSize; copied += piece {
		if err := e.env.DiskBudget.Check(piece); err != nil {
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
