//go:build linux

package layerdiff

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// A layerDir is an open directory of one layer. A nil *layerDir is a directory that the layer lacks, and has no entries.
type layerDir struct {
	fd    int // has O_PATH, so that a deep walk takes little of the kernel's memory
	inode uint64
	size  int64
}

// openLayer opens a directory whose path the init has chosen.
func openLayer(path string) (*layerDir, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return newLayerDir(fd, path)
}

func newLayerDir(fd int, name string) (*layerDir, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		unix.Close(fd)
		return nil, pathError("stat", name, err)
	}
	return &layerDir{fd: fd, inode: stat.Ino, size: stat.Size}, nil
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG)
}

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: strconv.Quote(name), Err: err}
}

func (d *layerDir) close() {
	if d != nil {
		unix.Close(d.fd)
	}
}

// number returns the directory's inode number, or zero.
func (d *layerDir) number() uint64 {
	if d == nil {
		return 0
	}
	return d.inode
}

// open returns the directory at a path below d, or nil. It follows no link, and never leaves d.
func (d *layerDir) open(path string) (*layerDir, error) {
	if d == nil {
		return nil, nil
	}
	fd, err := unix.Openat2(d.fd, path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if isAbsent(err) || errors.Is(err, unix.ELOOP) {
		return nil, nil
	} else if err != nil {
		return nil, pathError("open", path, err)
	}
	return newLayerDir(fd, path)
}

// stat returns an entry, or nil.
func (d *layerDir) stat(name string) (*entry, error) {
	if d == nil {
		return nil, nil
	}
	e := &entry{in: d, name: name}
	if err := unix.Fstatat(d.fd, name, &e.stat, unix.AT_SYMLINK_NOFOLLOW); isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, pathError("stat", name, err)
	}
	return e, nil
}

// list calls visit with each entry, in no order. The name is in the buffer.
func (d *layerDir) list(buffer []byte, visit func(name []byte, inode uint64, mayBeDir bool)) error {
	if d == nil {
		return nil
	}
	fd, err := unix.Openat(d.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open a directory", err)
	}
	defer unix.Close(fd)
	for {
		size, err := unix.Getdents(fd, buffer)
		if size <= 0 {
			return os.NewSyscallError("list a directory", err)
		}
		for rest := buffer[:size]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[16:]):] { // struct linux_dirent64
			name := rest[19 : 19+bytes.IndexByte(rest[19:], 0)]
			if string(name) != "." && string(name) != ".." {
				visit(name, binary.NativeEndian.Uint64(rest), rest[18] == unix.DT_DIR || rest[18] == unix.DT_UNKNOWN)
			}
		}
	}
}

// An entry is a file of any type in one layer. It is valid while its directory is open.
type entry struct {
	in   *layerDir
	name string
	stat unix.Stat_t
}

func (e *entry) isWhiteout() bool {
	return e.stat.Mode&unix.S_IFMT == unix.S_IFCHR && e.stat.Rdev == 0
}

// procPath is for the system calls that take no directory. They must not follow a link at the path's end.
func (e *entry) procPath() string { return "/proc/self/fd/" + strconv.Itoa(e.in.fd) + "/" + e.name }

// attribute returns an extended attribute's value in the buffer, or nil if the entry lacks it.
func (e *entry) attribute(name string, buffer []byte) ([]byte, error) {
	// The kernel allocates and clears as much memory as it is offered, so the first try is small.
	size, err := unix.Lgetxattr(e.procPath(), name, buffer[:256])
	if errors.Is(err, unix.ERANGE) {
		size, err = unix.Lgetxattr(e.procPath(), name, buffer)
	}
	if errors.Is(err, unix.ENODATA) {
		return nil, nil
	} else if err != nil {
		return nil, pathError("read an attribute of", e.name, err)
	}
	return buffer[:size], nil
}

// attributeNames returns the names of the extended attributes, each followed by a zero byte.
func (e *entry) attributeNames(buffer []byte) (string, error) {
	size, err := unix.Llistxattr(e.procPath(), buffer[:256])
	if errors.Is(err, unix.ERANGE) {
		size, err = unix.Llistxattr(e.procPath(), buffer)
	}
	if err != nil {
		return "", pathError("list the attributes of", e.name, err)
	}
	return string(buffer[:size]), nil
}

func (e *entry) readLink(buffer []byte) (string, error) {
	size, err := unix.Readlinkat(e.in.fd, e.name, buffer)
	if err != nil {
		return "", pathError("read the link", e.name, err)
	}
	return string(buffer[:size]), nil
}

// openRegular opens an entry that is a regular file. No layer can change meanwhile.
func (e *entry) openRegular() (*os.File, error) {
	fd, err := unix.Openat(e.in.fd, e.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", e.name, err)
	}
	return os.NewFile(uintptr(fd), strconv.Quote(e.name)), nil
}
