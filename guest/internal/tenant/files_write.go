//go:build linux

package tenant

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A pendingFile is a file that is being written. If the file system allows, it has no name until commit,
// so that a killed helper leaves nothing behind.
type pendingFile struct {
	*os.File
	path      string       // the name that commit gives it, or empty if it is written in place
	temporary string       // its name until then, if it has one
	old       *unix.Stat_t // the file that it replaces, or nil
	size      int64        // how many bytes writeSparse has been given
}

func (s *fileServer) write(r *wire.FileRequest) error {
	f, err := openPendingFile(r.Path, uint32(r.Mode))
	if err != nil {
		return err
	}
	defer f.discard()
	if f.old != nil {
		if err := f.keepOwner(); err != nil {
			return err
		}
	}
	if err := wire.WriteOK(s.control, strconv.FormatBool(f.path == "")); err != nil {
		return err
	}
	for {
		data, err := wire.ReadData(s.control, s.buffer)
		switch {
		case err != nil:
			return err
		case data == nil:
			return f.commit(r)
		}
		if r.Has(wire.Sparse) && f.path != "" {
			err = f.writeSparse(data)
		} else {
			_, err = f.Write(data)
		}
		if err != nil {
			return err
		}
	}
}

// writeSparse appends data to the file, and leaves a hole for each block of zeros.
func (f *pendingFile) writeSparse(data []byte) error {
	var zeros [4096]byte
	written := 0 // how much of data is in the file, or in a hole
	writeUpTo := func(end int) error {
		_, err := f.WriteAt(data[written:end], f.size+int64(written))
		return err
	}
	for start := 0; start < len(data); {
		inBlock := int((f.size + int64(start)) % int64(len(zeros)))
		end := min(len(data), start+len(zeros)-inBlock)
		if bytes.HasPrefix(zeros[:], data[start:end]) {
			if err := writeUpTo(start); err != nil {
				return err
			}
			written = end
		}
		start = end
	}
	err := writeUpTo(len(data))
	f.size += int64(len(data))
	if err == nil && written == len(data) {
		err = f.Truncate(f.size) // the data ends in a hole
	}
	return err
}

// openPendingFile starts a write to path. A regular file is replaced atomically. Anything else, such as a
// device or a file in /proc, is written in place.
func openPendingFile(path string, mode uint32) (*pendingFile, error) {
	const flags = unix.O_WRONLY | unix.O_NOCTTY | unix.O_CLOEXEC
	f := &pendingFile{path: followLinks(path), old: new(unix.Stat_t)}
	switch err := unix.Stat(path, f.old); {
	case errors.Is(err, unix.ENOENT) && path != "":
		f.old = nil
		if strings.HasSuffix(f.path, "/") {
			return nil, unix.EISDIR
		}
	case err != nil:
		return nil, err
	case f.old.Mode&unix.S_IFMT != unix.S_IFREG || isKernelFS(parent(f.path)):
		fd, err := unix.Open(path, flags|unix.O_TRUNC, 0)
		return &pendingFile{File: os.NewFile(uintptr(fd), path)}, err
	default:
		// A rename needs permission only on the directory, so the file's own permission is checked here.
		if err := unix.Access(path, unix.W_OK); err != nil {
			return nil, err
		}
		mode = 0o600
	}
	fd, err := unix.Open(parent(f.path), flags|unix.O_TMPFILE, mode)
	if errors.Is(err, unix.EOPNOTSUPP) {
		f.temporary = temporaryBeside(f.path)
		fd, err = unix.Open(f.temporary, flags|unix.O_CREAT|unix.O_EXCL, mode)
	}
	f.File = os.NewFile(uintptr(fd), path)
	return f, err
}

// followLinks returns the path that a chain of symbolic links ends at, whether or not a file is there. It
// stops at the kernel's own file systems, where a link's text need not be its real target.
func followLinks(path string) string {
	const maxLinks = 40 // as in Linux, so that the caller's stat reports ELOOP
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil || isKernelFS(parent(path)) {
			break
		}
		if !strings.HasPrefix(target, "/") {
			target = parent(path) + target
		}
		path = target
	}
	return path
}

// isKernelFS reports whether a directory is in procfs, sysfs or cgroupfs.
func isKernelFS(dir string) bool {
	var system unix.Statfs_t
	_ = unix.Statfs(dir, &system) // if this fails, so will the write
	return system.Type == unix.PROC_SUPER_MAGIC || system.Type == unix.SYSFS_MAGIC || system.Type == unix.CGROUP2_SUPER_MAGIC
}

// keepOwner gives the file the owner and group of the file that it replaces.
func (f *pendingFile) keepOwner() error {
	var own unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &own); err != nil || own.Uid == f.old.Uid && own.Gid == f.old.Gid {
		return err
	}
	return f.Chown(int(f.old.Uid), int(f.old.Gid))
}

// commit gives the file its final name.
func (f *pendingFile) commit(r *wire.FileRequest) error {
	if f.path == "" {
		return f.Close()
	}
	fd := int(f.Fd())
	err := f.setAttributes(r)
	if err == nil && !r.Has(wire.NoSync) {
		err = ignoreUnsupported(f.Sync())
	}
	if err == nil && f.temporary == "" {
		f.temporary = temporaryBeside(f.path)
		err = unix.Linkat(fd, "", unix.AT_FDCWD, f.temporary, unix.AT_EMPTY_PATH)
	}
	if err == nil {
		err = f.Close()
	}
	if err == nil {
		err = unix.Rename(f.temporary, f.path)
	}
	if err != nil {
		return err
	}
	f.temporary = ""
	if r.Has(wire.NoSync) {
		return nil
	}
	return syncParent(f.path)
}

// setAttributes sets the mode, time and extended attributes. It must follow the last write, because a write
// clears the setuid bit and updates the time.
func (f *pendingFile) setAttributes(r *wire.FileRequest) error {
	if f.old != nil {
		if err := copyXattrs(int(f.Fd()), f.path); err != nil {
			return err
		}
	}
	switch {
	case r.Has(wire.SetTime):
		if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, f.Fd(), 0, uintptr(unsafe.Pointer(times(r))), 0, 0, 0); errno != 0 {
			return errno
		}
		return unix.Fchmod(int(f.Fd()), uint32(r.Mode))
	case f.old != nil:
		return ignoreUnsupported(unix.Fchmod(int(f.Fd()), f.old.Mode&^unix.S_IFMT))
	}
	return nil
}

// discard closes the file, and removes it unless it has been committed.
func (f *pendingFile) discard() {
	f.Close()
	if f.temporary != "" {
		_ = unix.Unlink(f.temporary)
	}
}
