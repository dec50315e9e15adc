// Package imagefile reads and verifies the files that hold guest images.
//
// An image is an ext4 disk followed by a trailer, so a VMM can attach the file
// as it is. The trailer takes a multiple of 4096 bytes:
//
//	the Config, as JSON
//	zeros
//	 4 bytes   the length of that JSON, little-endian
//	 4 bytes   the format's version, little-endian
//	 8 bytes   "waxvmimg"
//	32 bytes   the SHA-256 of all that precedes it, which is the image's digest
package imagefile

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/waxvm/waxvm/rootfs/internal/trailer"
)

// Config holds the settings that are stored in an image.
type Config struct {
	// Architecture is the CPU that the image's programs are for, named as in GOARCH.
	Architecture string `json:"architecture"`
	// Env holds the KEY=VALUE pairs that calls start with.
	Env []string `json:"env,omitempty"`
	// User is the user that calls run as: USER or USER:GROUP, by name or number. Empty means root.
	User string `json:"user,omitempty"`
	// WorkingDir is the directory in which calls start. It is empty if the image names none.
	WorkingDir string `json:"working_dir,omitempty"`
	// Entrypoint and Cmd, one after the other, are the program and arguments that `waxvm run` runs if it is given no command.
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	// Init is the program that sessions run as their PID 1, unless they choose otherwise.
	Init string `json:"init,omitempty"`
	// Containers says that sessions can run containers, unless they choose otherwise.
	Containers bool `json:"containers,omitempty"`
	// CPUs and Memory, in bytes, are the default size of a session. Zero means the host's default.
	CPUs   int   `json:"cpus,omitempty"`
	Memory int64 `json:"memory,omitempty"`
}

// Info describes an image file.
type Info struct {
	Digest string // "sha256:" and 64 hex digits; it covers the disk and the Config
	Size   int64  // of the whole file, in bytes
	Config Config
}

// ErrArchitecture means that an image is for a different CPU than the one that was asked for.
// Builds and hosts return it. Read and Verify accept an image for any CPU.
var ErrArchitecture = errors.New("wrong architecture")

// Read returns the information in the trailer of the image at path. It is quick, because it does not check the digest.
func Read(path string) (Info, error) {
	return inspect("read image", path, func(*os.File, trailer.Summary) error { return nil })
}

// Verify is like Read, but also hashes the whole file, and fails unless the digest matches.
func Verify(ctx context.Context, path string) (Info, error) {
	return inspect("verify image", path, func(f *os.File, claimed trailer.Summary) error { return trailer.Verify(ctx, f, claimed) })
}

func inspect(op, path string, check func(*os.File, trailer.Summary) error) (Info, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	if !stat.Mode().IsRegular() { // opening a FIFO would block
		return Info{}, &fs.PathError{Op: op, Path: path, Err: trailer.ErrNotImage}
	}
	f, err := os.Open(path)
	if err != nil {
		return Info{}, err
	}
	defer f.Close()
	var config Config
	summary, err := trailer.Read(f, &config)
	if err == nil {
		err = check(f, summary)
	}
	if err != nil {
		return Info{}, &fs.PathError{Op: op, Path: path, Err: err}
	}
	return Info{Digest: summary.Digest, Size: summary.Size, Config: config}, nil
}
