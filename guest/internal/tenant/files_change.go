//go:build linux

package tenant

import (
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// change performs an operation that moves no data, such as mkdir or rename. It then syncs the directory,
// unless the request says not to.
func change(r *wire.FileRequest) (err error) {
	switch r.Op {
	case wire.FileMkdir:
		if r.Has(wire.NoUmask) {
			defer unix.Umask(unix.Umask(0))
		}
		err = unix.Mkdir(r.Path, uint32(r.Mode))
	case wire.FileMkdirAll:
		err = mkdirAll(r.Path, uint32(r.Mode))
	case wire.FileSymlink:
		err = unix.Symlink(r.Other, r.Path)
	case wire.FileReplaceSymlink:
		temporary := temporaryBeside(r.Path)
		if err = unix.Symlink(r.Other, temporary); err == nil {
			err = moveIntoPlace(temporary, r.Path)
		}
	case wire.FileRename:
		if err = unix.Rename(r.Path, r.Other); err == nil && parent(r.Other) != parent(r.Path) {
			err = syncParent(r.Other)
		}
	case wire.FileRemove:
		err = os.Remove(r.Path)
	case wire.FileRemoveAll:
		err = os.RemoveAll(r.Path)
	case wire.FileChmod:
		if err = unix.Chmod(r.Path, uint32(r.Mode)); err == nil && r.Has(wire.SetTime) {
			err = unix.UtimesNano(r.Path, times(r)[:])
		}
	case wire.FileSync:
		return flush(r.Path, unix.Syncfs)
	case wire.FileSetXattr, wire.FileRemoveXattr:
		return changeXattr(r)
	default:
		err = unix.ENOSYS
	}
	if err != nil || r.Has(wire.NoSync) {
		return err
	}
	return syncParent(r.Path)
}

// mkdirAll is os.MkdirAll with Linux's mode bits.
func mkdirAll(path string, mode uint32) error {
	perm := os.FileMode(mode).Perm()
	if mode&unix.S_ISVTX != 0 {
		perm |= os.ModeSticky
	}
	return os.MkdirAll(path, perm)
}

// times returns the argument for utimensat that sets only the modification time.
func times(r *wire.FileRequest) *[2]unix.Timespec {
	return &[2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: r.Seconds, Nsec: r.Nanos}}
}

// parent returns the directory of path, with a trailing slash. The result is not cleaned, because a ".."
// may follow a symbolic link.
func parent(path string) string {
	if end := strings.LastIndexByte(strings.TrimRight(path, "/"), '/'); end >= 0 {
		return path[:end+1]
	}
	return "./"
}

// A temporary file's name is one of these prefixes and a random number. The prefix tells a watch whether
// renaming the temporary file creates a file or replaces one, which inotify does not report.
const (
	creatingPrefix  = ".waxvm-create-"
	replacingPrefix = ".waxvm-replace-"
)

// temporaryBeside returns a name for a file that will be renamed to path.
func temporaryBeside(path string) string {
	prefix := replacingPrefix
	if unix.Lstat(path, new(unix.Stat_t)) != nil {
		prefix = creatingPrefix
	}
	return parent(path) + prefix + strconv.FormatUint(rand.Uint64(), 36)
}

// isTemporary reports whether a directory entry is one that temporaryBeside named.
func isTemporary(name string) bool {
	return strings.HasPrefix(name, creatingPrefix) || strings.HasPrefix(name, replacingPrefix)
}

func moveIntoPlace(temporary, path string) error {
	err := unix.Rename(temporary, path)
	if err != nil {
		_ = unix.Unlink(temporary)
	}
	return err
}

func syncParent(path string) error { return flush(parent(path), unix.Fsync) }

// flush calls sync on the file at path. If the user can't open the file, flush syncs every file system
// instead.
func flush(path string, sync func(fd int) error) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		if !errors.Is(err, unix.ENOENT) {
			unix.Sync()
		}
		return nil
	}
	defer unix.Close(fd)
	return ignoreUnsupported(sync(fd))
}

// ignoreUnsupported drops an error that only means that the file system does not support the operation.
func ignoreUnsupported(err error) error {
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
