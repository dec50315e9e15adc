package imagebuild

import (
	"context"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host"
)

// Staging says where each image is written before the host has it. A server sets it to build for clients that it doesn't
// trust, since no quota counts that file. The zero Staging uses the system's temporary directory.
type Staging struct {
	Dir     string
	MaxSize int64 // as in [rootfs.Options.MaxSize]
}

// store has write make an image file, and stores that under a name. An error from write is returned as it is.
func (s Staging) store(ctx context.Context, images *host.Images, name string, write func(dst string) error) (image host.Image, _ error) {
	dir, err := os.MkdirTemp(s.Dir, "waxvm-image-")
	if err != nil {
		return image, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "image")
	if err := write(file); err != nil {
		return image, err
	}
	return images.Add(ctx, name, file)
}
