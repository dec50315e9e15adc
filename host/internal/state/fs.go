//go:build linux

package state

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/durable"
)

// An FS is the file system as a Store uses it. The simulation wraps [OS] to inject errors and crashes.
// New files and directories are private to their owner.
type FS interface {
	Open(path string, flags int) (*os.File, error)
	Stat(path string) (fs.FileInfo, error)
	ReadDir(path string) ([]fs.DirEntry, error)
	ReadFile(path string) ([]byte, error)
	WriteFile(path string, data []byte) error
	Mkdir(path string) error
	Link(from, to string) error
	Rename(from, to string) error
	RemoveAll(path string) error

	// Replace changes a file's contents in one step, and flushes them.
	Replace(path string, data []byte) error
	// Sync flushes a file, or a directory's entries.
	Sync(path string) error
	// Flock is flock(2).
	Flock(file *os.File, how int) error
	// FreeSpace returns the free bytes in the file system that holds path, or zero if it can't tell.
	FreeSpace(path string) int64
	// FormatExt4 makes a file system in an existing file that holds only zeros.
	FormatExt4(ctx context.Context, path string) error
}

// OS is the real file system.
var OS FS = osFS{}

type osFS struct{}

func (osFS) Open(path string, flags int) (*os.File, error) { return os.OpenFile(path, flags, 0o600) }
func (osFS) Stat(path string) (fs.FileInfo, error)         { return os.Stat(path) }
func (osFS) ReadDir(path string) ([]fs.DirEntry, error)    { return os.ReadDir(path) }
func (osFS) ReadFile(path string) ([]byte, error)          { return os.ReadFile(path) }
func (osFS) WriteFile(path string, data []byte) error      { return os.WriteFile(path, data, 0o600) }
func (osFS) Mkdir(path string) error                       { return os.Mkdir(path, 0o700) }
func (osFS) Link(from, to string) error                    { return os.Link(from, to) }
func (osFS) Rename(from, to string) error                  { return os.Rename(from, to) }
func (osFS) RemoveAll(path string) error                   { return os.RemoveAll(path) }
func (osFS) Replace(path string, data []byte) error        { return durable.Replace(path, data) }
func (osFS) Sync(path string) error                        { return durable.Sync(path) }
func (osFS) Flock(file *os.File, how int) error            { return unix.Flock(int(file.Fd()), how) }

func (osFS) FreeSpace(path string) int64 {
	var stats unix.Statfs_t
	_ = unix.Statfs(path, &stats)
	return int64(stats.Bavail) * stats.Bsize
}

// FormatExt4 ignores the host's mke2fs.conf, so that every host gives the same result. It reserves no blocks,
// since the guest does that. It zeroes nothing, since a hole reads as zeros.
func (osFS) FormatExt4(ctx context.Context, path string) error {
	mke2fs, err := FindMke2fs()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-b", "4096", "-I", "256", "-i", strconv.Itoa(BytesPerInode), "-m", "0", "-J", "size=16",
		"-O", "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", path)
	cmd.Env = []string{"MKE2FS_CONFIG=" + os.DevNull}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format the disk: %w: %s", cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
	}
	return nil
}

// FindMke2fs returns the path of mke2fs, which an ordinary user's PATH often lacks.
func FindMke2fs() (string, error) {
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mke2fs is missing: install it (on Debian, apt-get install e2fsprogs)")
}

// IsTransient reports whether a failure to read a file says nothing about the file itself. For example, the host
// is out of descriptors, or the file system is unavailable. Such a file must be neither replaced nor called damaged.
func IsTransient(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && errno != unix.ENOENT && errno != unix.ENOTDIR && errno != unix.EISDIR
}

// IsFull reports whether an error means that the file system, or the user's quota on it, has no space left.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// ensureDir makes a directory unless it exists.
func ensureDir(fsys FS, path string) error {
	if err := fsys.Mkdir(path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func lockFile(fsys FS, path string, flags, how int) (*os.File, error) {
	file, err := fsys.Open(path, flags)
	if err != nil {
		return nil, err
	}
	if err := fsys.Flock(file, how); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

func unlock(lock *os.File) error {
	// A child between fork and exec shares the descriptor, so closing it might not release the lock yet.
	return errors.Join(unix.Flock(int(lock.Fd()), unix.LOCK_UN), lock.Close())
}

func writeJSON[Record Session | Memory | Blank | Usage | batch | failuresFile | Project | keysFile | Previews](fsys FS, path string, record Record) error {
	text, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	return fsys.Replace(path, append(text, '\n'))
}
