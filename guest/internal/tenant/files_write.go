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

// A draft is a file that is being written. Where it can, it has no name until it is whole,
// so that nothing is left of it however the helper ends.
type draft struct {
	*os.File
	path      string       // what it will replace, or empty if it is written in place
	temporary string       // its name meanwhile, if it has one
	old       *unix.Stat_t // what is at path now, if anything
	size      int64        // what writeSparse has been given
}

func (s *fileServer) write(r *wire.FileRequest) error {
	d, err := openDraft(r.Path, uint32(r.Mode))
	if err != nil {
		return err
	}
	defer d.discard()
	if d.old != nil {
		if err := d.keepOwner(); err != nil {
			return err
		}
	}
	if err := wire.WriteOK(s.control, strconv.FormatBool(d.path == "")); err != nil {
		return err
	}
	for {
		data, err := wire.ReadData(s.control, s.buffer)
		switch {
		case err != nil:
			return err
		case data == nil:
			return d.commit(r)
		}
		if r.Has(wire.Sparse) && d.path != "" {
			err = d.writeSparse(data)
		} else {
			_, err = d.Write(data)
		}
		if err != nil {
			return err
		}
	}
}

// writeSparse appends data to the draft, and leaves a hole for each block that has only zeros.
func (d *draft) writeSparse(data []byte) error {
	var zeros [4096]byte
	written := 0 // how much of data is in the file, or in a hole
	writeUpTo := func(end int) error {
		_, err := d.WriteAt(data[written:end], d.size+int64(written))
		return err
	}
	var end int
	for start := 0; start < len(data); start = end {
		end = min(len(data), start+len(zeros)-int((d.size+int64(start))%int64(len(zeros))))
		if bytes.HasPrefix(zeros[:], data[start:end]) {
			if err := writeUpTo(start); err != nil {
				return err
			}
			written = end
		}
	}
	err := writeUpTo(len(data))
	d.size += int64(len(data))
	if err == nil && written == len(data) {
		err = d.Truncate(d.size) // it ends in a hole
	}
	return err
}

func openDraft(path string, mode uint32) (*draft, error) {
	const flags = unix.O_WRONLY | unix.O_NOCTTY | unix.O_CLOEXEC
	d := &draft{path: followLinks(path), old: new(unix.Stat_t)}
	switch err := unix.Stat(path, d.old); {
	case errors.Is(err, unix.ENOENT) && path != "":
		if d.old = nil; strings.HasSuffix(d.path, "/") {
			return nil, unix.EISDIR
		}
	case err != nil:
		return nil, err
	case d.old.Mode&unix.S_IFMT != unix.S_IFREG || inKernel(parent(d.path)):
		fd, err := unix.Open(path, flags|unix.O_TRUNC, 0)
		return &draft{File: os.NewFile(uintptr(fd), path)}, err
	default:
		// A rename asks only for the directory's permission.
		if err := unix.Access(path, unix.W_OK); err != nil {
			return nil, err
		}
		mode = 0o600
	}
	fd, err := unix.Open(parent(d.path), flags|unix.O_TMPFILE, mode)
	if errors.Is(err, unix.EOPNOTSUPP) {
		d.temporary = temporaryBeside(d.path)
		fd, err = unix.Open(d.temporary, flags|unix.O_CREAT|unix.O_EXCL, mode)
	}
	d.File = os.NewFile(uintptr(fd), path)
	return d, err
}

// followLinks returns the name that a chain of links ends at, whether that exists or not. It stops at
// the kernel's own file systems, where a link can lead to a file that is not at the name it gives.
func followLinks(path string) string {
	const maxLinks = 40 // as in Linux, whose own ELOOP is the one reported
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil || inKernel(parent(path)) {
			break
		}
		if !strings.HasPrefix(target, "/") {
			target = parent(path) + target
		}
		path = target
	}
	return path
}

// inKernel reports whether a directory is in a file system whose files are the kernel's settings and state.
func inKernel(dir string) bool {
	var system unix.Statfs_t
	_ = unix.Statfs(dir, &system) // if this fails, so will the write
	return system.Type == unix.PROC_SUPER_MAGIC || system.Type == unix.SYSFS_MAGIC || system.Type == unix.CGROUP2_SUPER_MAGIC
}

func (d *draft) keepOwner() error {
	var own unix.Stat_t
	if err := unix.Fstat(int(d.Fd()), &own); err != nil || own.Uid == d.old.Uid && own.Gid == d.old.Gid {
		return err
	}
	return d.Chown(int(d.old.Uid), int(d.old.Gid))
}

// commit puts the draft in its place.
func (d *draft) commit(r *wire.FileRequest) error {
	if d.path == "" {
		return d.Close()
	}
	fd := int(d.Fd())
	err := d.setAttributes(r)
	if err == nil && !r.Has(wire.NoSync) {
		err = orUnsupported(d.Sync())
	}
	if err == nil && d.temporary == "" {
		d.temporary = temporaryBeside(d.path)
		err = unix.Linkat(fd, "", unix.AT_FDCWD, d.temporary, unix.AT_EMPTY_PATH)
	}
	if err == nil {
		err = d.Close()
	}
	if err == nil {
		err = unix.Rename(d.temporary, d.path)
	}
	if err != nil {
		return err
	}
	if d.temporary = ""; r.Has(wire.NoSync) {
		return nil
	}
	return syncParent(d.path)
}

// setAttributes comes after the last write, which would clear a setuid bit and set the time.
func (d *draft) setAttributes(r *wire.FileRequest) error {
	if d.old != nil {
		if err := copyXattrs(int(d.Fd()), d.path); err != nil {
			return err
		}
	}
	switch {
	case r.Has(wire.SetTime):
		if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, d.Fd(), 0, uintptr(unsafe.Pointer(times(r))), 0, 0, 0); errno != 0 {
			return errno
		}
		return unix.Fchmod(int(d.Fd()), uint32(r.Mode))
	case d.old != nil:
		return orUnsupported(unix.Fchmod(int(d.Fd()), d.old.Mode&^unix.S_IFMT))
	}
	return nil
}

func (d *draft) discard() {
	d.Close()
	if d.temporary != "" {
		_ = unix.Unlink(d.temporary)
	}
}
