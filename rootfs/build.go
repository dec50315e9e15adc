package rootfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/rootfs/internal/ext4"
	"github.com/waxvm/waxvm/rootfs/internal/trailer"
)

// A build is the state of one image while it is being made.
type build struct {
	dir      string // the directory for drafts
	platform v1.Platform
	opts     Options
	progress progressReporter

	draft *draft
	disk  *ext4.Writer // writes to draft
	tree  *tree
	size  int64          // of the entries so far, as Options.MaxSize counts it
	info  imagefile.Info // set once draft is a complete image
}

// run calls fill to turn a new build's draft into a complete image, and then moves the draft to dst.
func run(ctx context.Context, dst string, opts Options, fill func(context.Context, *build) error) (imagefile.Info, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // stops the goroutines that read ahead
	platform, err := parsePlatform(opts.Platform)
	if err != nil {
		return imagefile.Info{}, err
	}
	if info, err := os.Lstat(dst); err == nil && !info.Mode().IsRegular() {
		return imagefile.Info{}, fmt.Errorf("%s is a directory, link, pipe or device, which the image would replace; name a plain file", dst)
	}
	b := &build{dir: filepath.Dir(dst), platform: platform, opts: opts, progress: progressReporter{report: opts.Progress}}
	if err := b.startDraft(); err != nil {
		return imagefile.Info{}, err
	}
	defer func() { b.draft.discard() }()
	if err := fill(ctx, b); err != nil {
		return imagefile.Info{}, err
	}
	if err := b.draft.publish(dst); err != nil {
		return imagefile.Info{}, err
	}
	return b.info, nil
}

// startDraft gives b a new, empty disk. The caller must discard any earlier draft.
func (b *build) startDraft() error {
	draft, err := newDraft(b.dir)
	if err == nil {
		b.draft = draft
		b.disk = ext4.NewWriter(draft)
		b.tree = newTree()
	}
	return err
}

// finishPlain is like finish, for a source that has only files and no configuration.
func (b *build) finishPlain(ctx context.Context) error {
	b.warnIfNoShell()
	return b.finish(ctx, imagefile.Config{Architecture: b.platform.Architecture})
}

// finish completes the disk and adds its trailer.
func (b *build) finish(ctx context.Context, config imagefile.Config) error {
	b.progress.start("finishing the disk", nil)
	dropOverlayWhiteouts(b.tree.root)
	if err := b.disk.Finish(ctx, b.tree.root); err != nil {
		return err
	}
	synced := make(chan error)
	go func() { synced <- b.draft.Sync() }() // overlaps with hashing
	summary, err := trailer.Append(ctx, b.draft.File, config)
	b.info = imagefile.Info{Digest: summary.Digest, Size: summary.Size, Config: config}
	return errors.Join(err, <-synced)
}

// fromImageFile copies an image, and verifies the copy.
func (b *build) fromImageFile(ctx context.Context, path string) error {
	info, err := imagefile.Read(path)
	if err != nil {
		return withoutPath(err)
	}
	if have := info.Config.Architecture; have != b.platform.Architecture {
		return fmt.Errorf("%w: it is for %.32q, not %s; build it for that platform", imagefile.ErrArchitecture, have, b.platform)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var done int64
	b.progress.start("copying the image", func() (int64, int64) { return done, info.Size })
	for done < info.Size {
		n, err := io.CopyN(b.draft.File, f, min(64<<20, info.Size-done))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		done += n
		b.progress.tick()
	}
	b.progress.start("verifying the image", nil)
	b.info, err = imagefile.Verify(ctx, b.draft.Name())
	return withoutPath(err)
}

// withoutPath removes the path from an error about the source, since Build names the source itself.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}
