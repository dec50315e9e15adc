//go:build linux

// Package rootarchive writes the tenant's files as a tar, from which the host makes an image.
// It runs in waxvm-ssh, so it needs nothing from the session's image.
package rootarchive

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/tenant"
)

// maxReverted is the size of the largest file that is searched for what waxvm has added to it.
// Waxvm changes no file of over 1 MiB, but a file can grow afterwards.
const maxReverted = 4 << 20

// Write serves protocol.ArchiveMode.
func Write(out, warnings io.Writer) error {
	if err := unix.Kill(-1, unix.SIGSTOP); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("stop the other processes: %w", err)
	}
	if err := enterBareRoot(); err != nil {
		return fmt.Errorf("look under the session's mounts: %w", err)
	}
	buffered := bufio.NewWriterSize(out, 1<<20)
	a := archiver{tar: tar.NewWriter(buffered), warnings: warnings, firstNames: map[uint64]string{}, buffer: make([]byte, maxReverted)}
	if err := filepath.WalkDir("/", a.visit); err != nil {
		return err
	}
	return cmp.Or(a.tar.Close(), buffered.Flush())
}

// enterBareRoot changes the process's root to a view of the session's disk that has nothing mounted on it.
// That view shows what the mounts hide, such as the image's own files in /run.
func enterBareRoot() error {
	root, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	return cmp.Or(unix.Fchdir(root), unix.Chroot("."))
}

type archiver struct {
	tar        *tar.Writer
	warnings   io.Writer
	firstNames map[uint64]string // of the files that have several names, by inode number
	buffer     []byte
}

var entryTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

func (a *archiver) visit(name string, entry fs.DirEntry, err error) error {
	switch {
	case err != nil:
	case tenant.IsOwnFile(name) && entry.IsDir():
		return fs.SkipDir
	case !tenant.IsOwnFile(name) && entry.Type() != fs.ModeSocket:
		err = a.add(name)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", name, err)
	}
	return nil
}

func (a *archiver) add(name string) error {
	info, err := os.Lstat(name)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: entryTypes[stat.Mode&unix.S_IFMT], Name: "." + name,
		Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime(),
		Devmajor: int64(unix.Major(stat.Rdev)), Devminor: int64(unix.Minor(stat.Rdev)),
	}
	if first, isSeen := a.firstNames[stat.Ino]; isSeen {
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return a.tar.WriteHeader(header)
	}
	if header.PAXRecords, err = a.xattrRecords(name); err != nil {
		return err
	}
	isKept := true
	switch header.Typeflag {
	case tar.TypeReg:
		isKept, err = a.addFile(name, header, info.Size())
	case tar.TypeSymlink:
		header.Linkname, err = os.Readlink(name)
		err = cmp.Or(err, a.tar.WriteHeader(header))
	default:
		err = a.tar.WriteHeader(header)
	}
	if isKept && stat.Nlink > 1 && !info.IsDir() {
		a.firstNames[stat.Ino] = header.Name
	}
	return err
}

// addFile adds a regular file, unless waxvm has made it.
func (a *archiver) addFile(name string, header *tar.Header, size int64) (isKept bool, _ error) {
	file, err := os.Open(name)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if size > maxReverted {
		header.Size = size
		if err := a.tar.WriteHeader(header); err != nil {
			return false, err
		}
		_, err := io.CopyBuffer(a.tar, io.LimitReader(file, size), a.buffer)
		return true, err
	}
	if _, err := io.ReadFull(file, a.buffer[:size]); err != nil {
		return false, err
	}
	contents, isKept, err := tenant.Revert(name, a.buffer[:size])
	if err != nil {
		fmt.Fprintf(a.warnings, "%q may still have the gateway's CA: %v\n", name, err)
	}
	if !isKept {
		return false, nil
	}
	header.Size = int64(len(contents))
	if err := a.tar.WriteHeader(header); err != nil {
		return false, err
	}
	_, err = a.tar.Write(contents)
	return true, err
}

// xattrRecords returns a file's extended attributes, which include its capabilities and its access control lists.
func (a *archiver) xattrRecords(name string) (map[string]string, error) {
	const maxSize = 64 << 10 // Linux's limit, for the list and for a value
	buffer := a.buffer[:maxSize]
	size, err := unix.Llistxattr(name, buffer)
	if err != nil || size == 0 {
		return nil, err
	}
	records := map[string]string{}
	for attribute := range strings.SplitSeq(string(buffer[:size-1]), "\x00") {
		size, err := unix.Lgetxattr(name, attribute, buffer)
		if err != nil {
			return nil, fmt.Errorf("read the attribute %q: %w", attribute, err)
		}
		records["SCHILY.xattr."+attribute] = string(buffer[:size])
	}
	return records, nil
}
