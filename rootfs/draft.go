package rootfs

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

const draftPrefix = ".rootfs-"

// A draft is a file that is still being written. Where the file system allows, it has no name, so that not even a
// kill leaves it behind.
type draft struct {
	*os.File
	named bool // whether Name is an entry in a directory
}

func newDraft(dir string) (*draft, error) {
	if f, err := createUnnamed(dir); err == nil {
		return &draft{File: f}, nil
	}
	f, err := os.CreateTemp(dir, draftPrefix)
	if err != nil {
		return nil, err
	}
	return &draft{File: f, named: true}, nil
}

// publish gives the draft the name dst, atomically and durably. It may close the draft.
func (d *draft) publish(dst string) error {
	if err := errors.Join(d.Chmod(0o644), d.Sync()); err != nil {
		return err
	}
	if err := d.moveTo(dst); err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // it can't flush a directory
		return nil
	}
	dir, err := os.Open(filepath.Dir(dst))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (d *draft) moveTo(dst string) error {
	if d.named {
		if err := d.Close(); err != nil { // Windows can't rename an open file
			return err
		}
		return os.Rename(d.Name(), dst)
	}
	if err := linkUnnamed(d.File, dst); !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A link can't replace dst. A rename can, but it needs a temporary name to start from.
	temporary := filepath.Join(filepath.Dir(dst), draftPrefix+rand.Text())
	if err := linkUnnamed(d.File, temporary); err != nil {
		return err
	}
	defer os.Remove(temporary)
	return os.Rename(temporary, dst)
}

// discard closes the draft, and deletes it unless it was published.
func (d *draft) discard() {
	d.Close()
	if d.named {
		os.Remove(d.Name())
	}
}
