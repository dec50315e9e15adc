package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"

	"github.com/waxvm/waxvm/rootfs/internal/oci"
	"github.com/waxvm/waxvm/rootfs/internal/stream"
)

func (b *build) fromDirectory(ctx context.Context, dir, tag string) error {
	image, err := oci.Load(ctx, directoryFiles(dir), tag, b.platform)
	if err == nil {
		return b.fromLayers(ctx, image)
	}
	if !errors.Is(err, oci.ErrPlainFiles) || tag != "" {
		return err
	}
	f := &directoryReader{build: b, firstNames: map[inodeID]string{}}
	b.progress.start("reading the directory", func() (int64, int64) { return f.done.Load(), 0 })
	err = walkDirectory(dir, func(path, name string, info fs.FileInfo) error {
		if err := f.add(ctx, path, name, info); err != nil {
			return fmt.Errorf("entry %.256q: %w", name, err)
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return b.finishPlain(ctx)
}

func directoryFiles(dir string) oci.Files {
	return func(name string) (io.ReadCloser, int64, error) {
		path := filepath.Join(dir, name)
		stat, err := os.Stat(path)
		if err != nil {
			return nil, 0, err
		}
		if !stat.Mode().IsRegular() {
			return nil, 0, fmt.Errorf("%.256q is not a regular file", name)
		}
		f, err := os.Open(path)
		return f, stat.Size(), err
	}
}

// walkDirectory calls visit for everything under dir, in lexical order. It passes each file's path, and its name
// relative to dir.
func walkDirectory(dir string, visit func(path, name string, info fs.FileInfo) error) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	count := 0
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		count++
		if count > maxEntries {
			return errTooMany
		}
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		return visit(path, filepath.ToSlash(name), info)
	})
}

type inodeID struct{ device, inode uint64 }

// A directoryReader adds the files of a local directory to a build.
type directoryReader struct {
	*build
	firstNames map[inodeID]string
	done       atomic.Int64
}

func (f *directoryReader) add(ctx context.Context, path, name string, info fs.FileInfo) error {
	f.progress.tick()
	if info.Mode().Type() == fs.ModeSocket { // a socket is useless without its server
		return nil
	}
	if id, shared := sharedInode(info); shared {
		if first, seen := f.firstNames[id]; seen {
			return f.tree.link(name, first)
		}
		f.firstNames[id] = name
	}
	h, err := headerOf(path, name, info)
	if err != nil {
		return err
	}
	if h.Size == 0 {
		return f.addEntry(h, nil)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	err = f.addEntry(h, progressReader{contextReader{ctx, stream.Count(file, &f.done)}, &f.progress})
	if errors.Is(err, io.EOF) {
		return errors.New("it shrank while it was read; build again when nothing is changing the directory")
	}
	return err
}

// headerOf returns the tar header for a file. A file that the building user owns becomes root's.
func headerOf(path, name string, info fs.FileInfo) (h *tar.Header, err error) {
	var target string
	if info.Mode().Type() == fs.ModeSymlink {
		if target, err = os.Readlink(path); err != nil {
			return nil, err
		}
	}
	if h, err = tar.FileInfoHeader(info, filepath.ToSlash(target)); err != nil {
		return nil, err
	}
	if builder := os.Geteuid(); builder != 0 && h.Uid == builder {
		h.Uid, h.Gid = 0, 0
	}
	if runtime.GOOS == "windows" { // its files seem to be writable by all and executable by none
		h.Mode = 0o755
	}
	h.Name = name
	h.PAXRecords, err = readXattrs(path)
	return h, err
}

// A contextReader fails once its context ends.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
