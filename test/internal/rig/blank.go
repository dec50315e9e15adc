//go:build linux

package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host"
)

// blankSeed is a state directory that has saved blank VMs, so that no test has to boot one for itself.
func blankSeed() string { return filepath.Join(TempDir, "blank-seed") }

// makeBlankSeed saves a blank VM for the size of each spec.
func makeBlankSeed(sizes []host.Spec) error {
	if err := linkImages(blankSeed()); err != nil {
		return err
	}
	h, err := host.Open(host.Config{Dir: blankSeed(), Assets: AssetsDir, Throwaway: true})
	if err != nil {
		return err
	}
	for i, spec := range sizes {
		s, err := h.Create(context.Background(), fmt.Sprint("seed-", i), spec)
		if err == nil {
			err = s.Wake(context.Background())
		}
		if err != nil {
			return errors.Join(err, h.Close())
		}
	}
	return h.Close()
}

// seedBlank gives a state directory symbolic links to the files of the saved blank VMs in blankSeed.
func seedBlank(dir string) (err error) {
	files, _ := filepath.Glob(filepath.Join(blankSeed(), "blanks/*/*"))
	for _, file := range files {
		link := filepath.Join(dir, file[len(blankSeed()):])
		err = errors.Join(err, os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(file, link))
	}
	return err
}
