package images

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// Architecture returns the CPU that the store's images must be for.
func (s Store) Architecture(context.Context) (string, error) { return s.Arch, nil }

// Verify calls imagefile.Verify, and also checks that the image is for the store's architecture.
func (s Store) Verify(ctx context.Context, path string) (imagefile.Info, error) {
	info, err := imagefile.Verify(ctx, path)
	return info, s.checkArch("verify image", path, info, err)
}

// read calls imagefile.Read, and also checks that the image is for the store's architecture.
func (s Store) read(path string) (imagefile.Info, error) {
	info, err := imagefile.Read(path)
	return info, s.checkArch("read image", path, info, err)
}

// checkArch returns err if it is not nil, and otherwise an error if the image is not for the store's architecture.
// When guests are emulated, that architecture can differ from this machine's.
func (s Store) checkArch(op, path string, info imagefile.Info, err error) error {
	if err != nil {
		return err
	}
	if have := info.Config.Architecture; have != s.Arch {
		err := fmt.Errorf("%w: it is for %.32q and guests here are %s; build it for linux/%[3]s", imagefile.ErrArchitecture, have, s.Arch)
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}
