package rootfs

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/waxvm/waxvm/rootfs/internal/oci"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	aufsLinks      = ".wh..wh.plnk" // where old layers hold the files that their hard links share
)

func (b *build) fromRegistry(ctx context.Context, reference string) error {
	b.progress.start("asking the registry", nil)
	image, err := oci.Pull(ctx, reference, b.platform, b.opts.access)
	if err != nil {
		return err
	}
	return b.fromLayers(ctx, image)
}

func (b *build) fromLayers(ctx context.Context, image *oci.Image) error {
	for i, layer := range image.Layers {
		step := fmt.Sprintf("layer %d of %d", i+1, len(image.Layers))
		b.progress.start(step, layer.Progress)
		if err := b.applyLayer(ctx, layer); err != nil {
			return fmt.Errorf("%s (%.19s): %w", step, layer.Digest(), err)
		}
	}
	return b.finish(ctx, image.Config)
}

// applyLayer adds a layer's changes to the tree. It doesn't require the tar's end marker, which some builders
// leave out. The diff ID detects truncation instead.
func (b *build) applyLayer(ctx context.Context, layer *oci.Layer) error {
	archive, err := layer.Tar(ctx)
	if err != nil {
		return err
	}
	b.tree.startLayer()
	if err := b.readTar(archive, b.addChange); err != nil {
		return err
	}
	delete(b.tree.root.Children, aufsLinks)
	return drain(archive)
}

// addChange is like addEntry for an entry of a layer, where some names stand for removals.
func (b *build) addChange(h *tar.Header, content io.Reader) error {
	dir, base := path.Split(strings.TrimRight(h.Name, "/"))
	switch hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); {
	case !isWhiteout:
		return b.addEntry(h, content)
	case hidden == "" || hidden == "." || hidden == ".." || h.Size > 4096:
		return errBadWhiteout
	case base == opaqueMarker:
		return b.tree.makeOpaque(dir)
	default:
		return b.tree.whiteOut(dir + hidden)
	}
}
