package rootfs

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const draftPrefix = ".rootfs-"

// A draft is a file that is not yet in place. Where the file system allows, it
// is in no directory either, so that not even a kill leaves it behind.
type draft struct {
	*os.File
	listed bool // whether Name is an entry in a directory
}

func newDraft(dir string) (*draft, error) {
	if f, err := createUnlisted(dir); err == nil {
		return &draft{File: f}, nil
	}
	f, err := os.CreateTemp(dir, draftPrefix)
	if err != nil {
		return nil, err
	}
	return &draft{File: f, listed: true}, nil
}

// publish makes the draft appear at dst, whole and durably.
func (d *draft) publish(dst string) error {
	if err := errors.Join(d.Chmod(0o644), d.Sync()); err != nil {
		return err
	}
	if err := d.moveTo(dst); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(dst))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (d *draft) moveTo(dst string) error {
	if d.listed {
		return os.Rename(d.Name(), dst)
	}
	if err := linkUnlisted(d.File, dst); !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Only a rename replaces, and it needs a name to start from.
	beside := filepath.Join(filepath.Dir(dst), draftPrefix+rand.Text())
	if err := linkUnlisted(d.File, beside); err != nil {
		return err
	}
	defer os.Remove(beside)
	return os.Rename(beside, dst)
}

// discard frees the draft. What was published stays.
func (d *draft) discard() {
	d.Close()
	if d.listed {
		os.Remove(d.Name())
	}
}
