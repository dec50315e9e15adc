//go:build linux

package rig

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host"
)

// blankSeed is a state directory that has a saved blank VM, so that no test has to boot one for itself.
func blankSeed() string { return filepath.Join(TempDir, "blank-seed") }

func makeBlankSeed() error {
	if err := linkImages(blankSeed()); err != nil {
		return err
	}
	h, err := host.Open(host.Config{Dir: blankSeed(), Assets: AssetsDir, Throwaway: true})
	if err != nil {
		return err
	}
	s, err := h.Create(context.Background(), "seed", host.Spec{})
	if err == nil {
		err = s.Wake(context.Background())
	}
	return errors.Join(err, h.Close())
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
