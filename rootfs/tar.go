package rootfs

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/waxvm/waxvm/rootfs/internal/ext4"
	"github.com/waxvm/waxvm/rootfs/internal/oci"
	"github.com/waxvm/waxvm/rootfs/internal/stream"
)

func (b *build) fromTarFile(ctx context.Context, path, tag string) error {
	stat, err := os.Stat(path)
	if err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return b.fromTar(ctx, f, stat.Size(), tag)
}

// fromTar writes a tar's files to the disk, and closes the tar. Only then can it tell whether the files are a
// container image. If they are, it reads the layers from that first disk, and builds a second.
func (b *build) fromTar(ctx context.Context, archive io.ReadCloser, size int64, tag string) error {
	var done atomic.Int64
	b.progress.start("reading the tar", func() (int64, int64) { return done.Load(), size })
	plain, err := stream.Decompress(ctx, stream.Count(archive, &done))
	if err != nil {
		return err
	}
	content := bufio.NewReader(plain)
	head, err := content.Peek(content.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := checkTarStart(head); err != nil {
		return err
	}
	if err := b.readTar(wholeTar{content}, b.addEntry); err != nil {
		return err
	}
	if err := errors.Join(drain(content), b.disk.Flush()); err != nil {
		return err
	}
	image, err := oci.Load(ctx, storedFiles(b.disk, b.tree), tag, b.platform)
	if errors.Is(err, oci.ErrPlainFiles) && tag == "" {
		return b.finishPlain(ctx)
	}
	if err != nil {
		return err
	}
	defer b.draft.discard()
	if err := b.startDraft(); err != nil {
		return err
	}
	return b.fromLayers(ctx, image)
}

func storedFiles(disk *ext4.Writer, t *tree) oci.Files {
	return func(name string) (io.ReadCloser, int64, error) {
		n := t.find(name)
		if n == nil || n.Type != ext4.Regular {
			return nil, 0, fmt.Errorf("%.256q: %w", name, fs.ErrNotExist)
		}
		content := disk.Content(n)
		return io.NopCloser(content), content.Size(), nil
	}
}

// readTar calls add with each entry of archive.
func (b *build) readTar(archive io.Reader, add func(*tar.Header, io.Reader) error) error {
	entries := tar.NewReader(progressReader{archive, &b.progress})
	var previous string
	for {
		h, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err == nil, errors.Is(err, tar.ErrInsecurePath): // the tree checks paths itself
		case previous != "":
			return fmt.Errorf("after entry %.256q: %w", previous, explainTruncation(err))
		case errors.Is(err, tar.ErrHeader):
			return errNotTar
		default:
			return explainTruncation(err)
		}
		if err := add(h, entries); err != nil {
			return fmt.Errorf("entry %.256q: %w", h.Name, explainTruncation(err))
		}
		previous = h.Name
	}
}

func explainTruncation(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return stream.ErrTruncated
	}
	return err
}

func (b *build) addEntry(h *tar.Header, content io.Reader) error {
	size := max(h.Size, 4096)
	if limit := b.opts.MaxSize; limit != 0 && size > limit-b.size {
		return fmt.Errorf("the image needs more than the %d MiB that there is room for; free some disk space, or make it smaller", limit>>20)
	}
	b.size += size
	switch h.Typeflag {
	case tar.TypeXGlobalHeader: // a comment, such as git archive's commit
		return b.tree.count()
	case tar.TypeLink:
		return b.tree.link(h.Name, h.Linkname)
	}
	n, err := newInode(h)
	if err != nil {
		return err
	}
	if err := b.tree.countExtras(n); err != nil {
		return err
	}
	if err := b.tree.put(h.Name, n); err != nil || n.Type != ext4.Regular {
		return err
	}
	return b.disk.WriteContent(n, content, h.Size)
}

// drain reads the padding after a tar's end marker, because checksums and digests are checked only at the end of
// the stream.
func drain(archive io.Reader) error {
	const maxPadding = 16 << 20
	n, err := io.Copy(io.Discard, io.LimitReader(archive, maxPadding+1))
	if n > maxPadding {
		return errors.New("more than the limit of 16 MiB follows the tar's end marker")
	}
	return err
}

// A wholeTar reads a tar that must have its end marker. Package tar stops reading at the marker, but it also
// accepts EOF between two entries. A wholeTar therefore turns any EOF into an error.
type wholeTar struct{ r io.Reader }

func (w wholeTar) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	switch {
	case !errors.Is(err, io.EOF):
		return n, err
	case n > 0:
		return n, nil
	default:
		return 0, stream.ErrTruncated
	}
}
