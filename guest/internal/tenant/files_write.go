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

// blockSize is the unit of holes and of direct writes.
const blockSize = 4096

// A pendingFile is a file that is being written. If the file system allows, it has no name until commit,
// so that a killed helper leaves nothing behind.
type pendingFile struct {
	*os.File
	path      string       // the name that commit gives it, or empty if it is written in place
	temporary string       // its name until then, if it has one
	old       *unix.Stat_t // the file that it replaces, or nil
	size      int64        // how many bytes it has been given, unless it is written in place
	direct    bool         // O_DIRECT is set
}

func (s *fileServer) write(r *wire.FileRequest) error {
	f, err := openReplacement(r.Path, uint32(r.Mode))
	if errors.Is(err, errIrreplaceable) {
		f, err = openInPlace(r.Path)
	}
	if err != nil {
		return err
	}
	defer f.discard()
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
		switch {
		case f.path == "":
			_, err = f.Write(data)
		case r.Has(wire.Sparse):
			err = f.writeSparse(data)
		default:
			err = f.writeAt(data, f.size)
			f.size += int64(len(data))
		}
		if err != nil {
			return err
		}
	}
}

// writeSparse appends data to the file, and leaves a hole for each block of zeros.
func (f *pendingFile) writeSparse(data []byte) error {
	var zeros [blockSize]byte
	written := 0 // how much of data is in the file, or in a hole
	writeUpTo := func(end int) error { return f.writeAt(data[written:end], f.size+int64(written)) }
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

// writeAt is WriteAt, except that the bulk of a large file goes straight to the disk. The file has to be flushed
// anyway, and the page cache would cost more than all the rest of the write, and push out the tenant's own files.
func (f *pendingFile) writeAt(data []byte, offset int64) error {
	const cachedHead, leastDirect = 4 << 20, 512 << 10
	f.setDirect(offset >= cachedHead && len(data) >= leastDirect && offset%blockSize == 0 && len(data)%blockSize == 0)
	_, err := f.WriteAt(data, offset)
	if f.direct && errors.Is(err, unix.EINVAL) { // the file system needs another alignment
		f.setDirect(false)
		_, err = f.WriteAt(data, offset)
	}
	return err
}

// setDirect sets or clears O_DIRECT, if the file system has it.
func (f *pendingFile) setDirect(direct bool) {
	if direct == f.direct {
		return
	}
	flags := 0
	if direct {
		flags = unix.O_DIRECT
	}
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETFL, flags); err == nil {
		f.direct = direct
	}
}

const writeFlags = unix.O_WRONLY | unix.O_NOCTTY | unix.O_CLOEXEC

// errIrreplaceable means that a file, such as a device or a file in /proc, can only be written in place.
var errIrreplaceable = errors.New("the file can't be replaced")

func openInPlace(path string) (*pendingFile, error) {
	fd, err := unix.Open(path, writeFlags|unix.O_TRUNC, 0)
	return &pendingFile{File: os.NewFile(uintptr(fd), path)}, err
}

// openReplacement starts a write that creates a regular file, or replaces one atomically.
func openReplacement(path string, mode uint32) (*pendingFile, error) {
	f := &pendingFile{path: path}
	var old unix.Stat_t
	err := unix.Lstat(path, &old)
	if err == nil && old.Mode&unix.S_IFMT == unix.S_IFLNK {
		f.path, err = followLinks(path), unix.Stat(path, &old)
	}
	switch {
	case errors.Is(err, unix.ENOENT) && path != "":
		if strings.HasSuffix(f.path, "/") {
			return nil, unix.EISDIR
		}
	case err != nil:
		return nil, err
	case old.Mode&unix.S_IFMT != unix.S_IFREG || isKernelFS(parent(f.path)):
		return nil, errIrreplaceable
	default:
		// A rename needs permission only on the directory, so the file's own permission is checked here.
		if err := unix.Access(path, unix.W_OK); err != nil {
			return nil, err
		}
		f.old, mode = new(old), 0o600
	}
	fd, err := unix.Open(parent(f.path), writeFlags|unix.O_TMPFILE, mode)
	if errors.Is(err, unix.EOPNOTSUPP) {
		f.temporary = temporaryBeside(f.path)
		fd, err = unix.Open(f.temporary, writeFlags|unix.O_CREAT|unix.O_EXCL, mode)
	}
	if err != nil {
		return nil, err
	}
	f.File = os.NewFile(uintptr(fd), path)
	if f.old != nil {
		if err := f.keepOwner(); err != nil {
			f.discard()
			return nil, err
		}
	}
	return f, nil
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
	if f.old == nil && f.temporary == "" && r.Has(wire.SetTime) && r.Has(wire.NoSync) {
		if err := f.linkAsNew(r); !errors.Is(err, unix.EEXIST) {
			return err
		}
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

// linkAsNew commits a new file of a copy without a temporary name, which would double the cost of a small file.
// It sets the time last, because that is what tells a watch that the file was written.
func (f *pendingFile) linkAsNew(r *wire.FileRequest) error {
	fd := int(f.Fd())
	// A change of mode goes through the journal, and is needed only if the umask or an ACL has had an effect.
	var own unix.Stat_t
	if unix.Fstat(fd, &own) != nil || own.Mode&^unix.S_IFMT != uint32(r.Mode) {
		if err := unix.Fchmod(fd, uint32(r.Mode)); err != nil {
			return err
		}
	}
	if err := unix.Linkat(fd, "", unix.AT_FDCWD, f.path, unix.AT_EMPTY_PATH); err != nil {
		return err
	}
	err := unix.UtimesNanoAt(unix.AT_FDCWD, f.path, times(r)[:], unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return nil // the tenant has already moved the file
	}
	return err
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
