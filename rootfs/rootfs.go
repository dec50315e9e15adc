// Package rootfs makes the images that guests boot from, out of directories, tars
// and container images. It needs no privilege, mount or container runtime.
package rootfs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// Options adjust a build. The zero Options work.
type Options struct {
	// Platform is the OS and CPU that the image is for: "linux/amd64" or "linux/arm64". A variant such as "/v8"
	// may follow. Empty means Linux on this machine's CPU.
	Platform string
	// Progress, if not nil, is called as each step starts, and up to ten times a second
	// after that. It runs on the goroutine that called Build.
	Progress func(Progress)
	// Warn, if not nil, is called if a directory or a tar of files has no shell, and either looks like a project
	// or is built with Root.
	Warn func(text string)
	// Root says that a session will boot the image, rather than mount it as a tool disk. It changes nothing in the image.
	Root bool
	// MaxSize, if not zero, lowers the limit on the files of all layers to this many bytes. Each entry counts as at least 4 KiB.
	MaxSize int64
	// Login, if not nil, is called before a registry is contacted, with its HOST or HOST:PORT. Docker Hub is "docker.io".
	// An error refuses the registry, and the build's error wraps it. Nil allows every registry, with Docker's credentials.
	Login func(registry string) (Login, error)
}

// Progress is how far one step of a build has come.
type Progress struct {
	Step        string // for people, such as "layer 2 of 5"
	Done, Total int64  // in bytes; Total is 0 if unknown
}

// Build makes an image file at dst, which anyone may read, from one of these sources:
//
//	a directory of files    files that the building user owns become root's
//	a tar of files          plain, gzip, zstd or xz
//	an OCI layout           a directory or such a tar; PATH:TAG picks one of several images
//	docker save's output    likewise
//	a registry reference    pulled with Docker's credentials
//	stock:base              Debian, by way of mmdebstrap; so are the other recipes in docs/images.md
//	an image file           copied and verified
//
// The same input gives the same bytes. An existing dst must be a plain file other
// than the source's tar. It is replaced by rename, so a VM that has it open is not
// disturbed. If Build fails, ctx ends or the process is killed, dst is as it was
// and no file is left.
//
// The image keeps numeric owners, modes, modification times, hard and symbolic links, devices, FIFOs, Linux's
// extended attributes and POSIX access control lists. It drops SELinux labels. It also drops what an overlay mount
// would interpret: trusted.overlay attributes, and character devices numbered 0:0. Names need not be UTF-8. A
// directory with no entry of its own belongs to root, and has mode 0755.
//
// Build refuses input that is truncated, that fails a checksum or digest, that is
// for another platform ([imagefile.ErrArchitecture]), that climbs out of the
// root, or that exceeds one of these limits:
//
//	the files of all layers           64 GiB, holes in sparse files included
//	entries in all layers             2,000,000, implied directories included
//	layers                            500
//	a path or a link's target         4095 bytes
//	a name within a path              255 bytes
//	links to one file or directory    65,000
//	one file's extended attributes    one 4096-byte block
//	all link targets and attributes   256 MiB
//	a manifest or configuration       8 MiB
//	a zstd or xz window               128 MiB
func Build(ctx context.Context, dst, source string, opts Options) (imagefile.Info, error) {
	from, err := classify(source)
	if err != nil {
		return imagefile.Info{}, err
	}
	if from.kind == kindArchive && sameFile(from.name, dst) {
		return imagefile.Info{}, fmt.Errorf("the image would replace its source, %s; name another file", dst)
	}
	info, err := run(ctx, dst, opts, func(ctx context.Context, b *build) error {
		switch from.kind {
		case kindDirectory:
			return b.fromDirectory(ctx, from.name, from.tag)
		case kindArchive:
			return b.fromTarFile(ctx, from.name, from.tag)
		case kindImage:
			return b.fromImageFile(ctx, from.name)
		case kindStock:
			return b.fromRecipe(ctx, from.name)
		default:
			return b.fromRegistry(ctx, from.name)
		}
	})
	if err != nil {
		return info, fmt.Errorf("build from %.256q: %w", source, err)
	}
	return info, nil
}

// BuildTar is like Build, for any kind of tar that comes as a stream. It reads archive to its end. If BuildTar
// fails, a Read of archive may still be in progress.
func BuildTar(ctx context.Context, dst string, archive io.Reader, opts Options) (imagefile.Info, error) {
	info, err := run(ctx, dst, opts, func(ctx context.Context, b *build) error {
		return b.fromTar(ctx, io.NopCloser(archive), 0, "")
	})
	if err != nil {
		return info, fmt.Errorf("build from a tar: %w", err)
	}
	return info, nil
}

// BuildFiles is like [BuildTar], for a plain tar of files, and gives the image the settings in config. It never takes
// the files for a container image, even if they look like one. The image's architecture is that of opts.Platform.
func BuildFiles(ctx context.Context, dst string, archive io.Reader, config imagefile.Config, opts Options) (imagefile.Info, error) {
	return run(ctx, dst, opts, func(ctx context.Context, b *build) error {
		b.progress.start("reading the files", nil)
		if err := b.readTar(wholeTar{archive}, b.addEntry); err != nil {
			return err
		}
		if err := drain(archive); err != nil {
			return err
		}
		config.Architecture = b.platform.Architecture
		return b.finish(ctx, config)
	})
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

var platformSyntax = regexp.MustCompile(`^linux/(amd64|arm64)(?:/([a-z0-9.]+))?$`)

func parsePlatform(platform string) (v1.Platform, error) {
	parts := platformSyntax.FindStringSubmatch(cmp.Or(platform, "linux/"+runtime.GOARCH))
	if parts == nil {
		return v1.Platform{}, fmt.Errorf("the platform %.64q is unknown; write linux/amd64 or linux/arm64", platform)
	}
	return v1.Platform{OS: "linux", Architecture: parts[1], Variant: parts[2]}, nil
}
