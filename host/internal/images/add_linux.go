package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// Add copies the image file at path into the store, under a name.
func (s Store) Add(ctx context.Context, name, path string) (Entry, error) {
	return s.Build(ctx, name, s.copyOf(ctx, path))
}

// Build stores a new image under a name. It calls write to create the image file at dst, in a new scratch directory.
func (s Store) Build(ctx context.Context, name string, write func(dst string) error) (Entry, error) {
	if err := protocol.CheckName("image", name); err != nil {
		return Entry{}, err
	}
	info, err := s.put(ctx, namePrefix+name, write, func(string) error { return nil })
	if err != nil {
		return Entry{}, err
	}
	return Entry{Name: name, Digest: info.Digest, Size: info.Size}, nil
}

// put stores the image file that write creates at dst. If link is not empty, put points that link at the image.
// It then calls stored while it still has the store's lock, so no sweep can remove the image first.
func (s Store) put(ctx context.Context, link string, write func(dst string) error, stored func(digest string) error) (info imagefile.Info, err error) {
	var scratch string
	var unlock func()
	if err := s.locked(func() error {
		if scratch, err = os.MkdirTemp(s.Dir, scratchPrefix); err == nil {
			unlock, err = s.lock(scratch, unix.LOCK_EX)
		}
		return err
	}); err != nil {
		return info, err
	}
	defer unlock()
	defer os.RemoveAll(scratch)

	file := filepath.Join(scratch, "image")
	if err := write(file); err != nil {
		return info, err
	}
	if info, err = s.finish(file); err != nil {
		return info, err
	}
	// If the store has this image already, running VMs share that file's page cache. It is replaced only if it is damaged.
	old, err := s.Verify(ctx, s.Path(info.Digest))
	if ctx.Err() != nil {
		return info, ctx.Err()
	}
	damaged := !errors.Is(err, os.ErrNotExist) && (err != nil || old.Digest != info.Digest)
	return info, s.locked(func() error {
		if _, err := os.Stat(s.Path(info.Digest)); err != nil || damaged {
			if err := errors.Join(os.Rename(file, s.Path(info.Digest)), durable.Sync(s.Dir)); err != nil {
				return err
			}
		}
		if link == "" {
			return stored(info.Digest)
		}
		if err := s.link(link, info.Digest); err != nil {
			return err
		}
		_ = s.sweep() // frees the image that had the name before; a later sweep tries again
		return stored(info.Digest)
	})
}

// finish prepares a new file for the store. It checks that the file is an image and not a link, makes it read-only, and flushes it.
func (s Store) finish(file string) (imagefile.Info, error) {
	info, err := s.read(file)
	if err != nil {
		return info, err
	}
	if stat, err := os.Lstat(file); err != nil || !stat.Mode().IsRegular() || stat.Sys().(*syscall.Stat_t).Nlink != 1 {
		return info, errors.New("the new image is a link to another file, so it could change once stored; make it a copy instead")
	}
	return info, errors.Join(os.Chmod(file, 0o444), durable.Sync(file))
}

// copyOf returns a function that copies an image, by reflink where it can, and checks the copy's digest.
func (s Store) copyOf(ctx context.Context, path string) func(dst string) error {
	return func(dst string) error {
		if _, err := s.read(path); err != nil {
			return err
		}
		from, err := os.Open(path)
		if err != nil {
			return err
		}
		defer from.Close()
		to, err := os.Create(dst)
		if err != nil {
			return err
		}
		defer to.Close()
		const chunk = 16 << 20
		for at := int64(0); err == nil; at += chunk {
			if err = ctx.Err(); err == nil {
				_, err = io.CopyN(to, from, chunk)
			}
			// Starting the writeback now overlaps it with the copying and hashing, which shortens the final flush.
			_ = unix.SyncFileRange(int(to.Fd()), at, chunk, unix.SYNC_FILE_RANGE_WRITE)
		}
		if errors.Is(err, io.EOF) {
			_, err = s.Verify(ctx, dst)
		}
		if failed, ok := errors.AsType[*os.PathError](err); ok {
			err = failed.Err
		}
		if err != nil {
			return fmt.Errorf("copy %s into the store: %w", path, err)
		}
		return nil
	}
}

// Check returns the settings of a stored image, or an error that says why the image can't be booted.
// It is quick, since it does not hash the image.
func (s Store) Check(digest string) (imagefile.Config, error) {
	info, err := s.read(s.Path(digest))
	switch {
	case errors.Is(err, os.ErrNotExist):
		err = fmt.Errorf("the image %s is missing", s.Path(digest))
	case err == nil && info.Digest != digest:
		err = fmt.Errorf("%s has been replaced by another image", s.Path(digest))
	}
	return info.Config, err
}
