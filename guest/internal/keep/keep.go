//go:build linux

// Package keep measures and copies the paths that a session keeps when it moves to another image. It also copies
// all of a session's files when the session gets checkpoints.
//
// The files are the tenant's, and may change while they are measured. So each is reached by its name in a directory that
// is already open, and no link is followed. The paths themselves must be clean and absolute.
//
// The package is part of waxvm-tenant, so it must not import net, protobuf or gRPC.
package keep

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// maxDepth is how many directories deep a kept tree can be. Each level takes memory and descriptors.
const maxDepth = 1024

// A Refusal is an error that says why a path can't be kept, and what to do about that.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// Covers reports whether a file is one of the paths, or lies inside one.
func Covers(paths []string, file string) bool {
	return slices.ContainsFunc(paths, func(kept string) bool { return strings.HasPrefix(file+"/", kept+"/") })
}

// A dir is an open directory of a tree.
type dir struct {
	*os.File
	fd     int
	parent *dir // nil for the root
	name   string
	depth  int
}

// An entry is a name in a directory.
type entry struct {
	dir  *dir
	name string
}

func openRoot(root string) (*dir, error) {
	file, err := os.Open(root)
	if err != nil {
		return nil, err
	}
	return &dir{File: file, fd: int(file.Fd())}, nil
}

// String returns the entry's path in its tree.
func (e entry) String() string {
	if e.dir.parent == nil {
		return "/" + e.name
	}
	return entry{e.dir.parent, e.dir.name}.String() + "/" + e.name
}

// procPath returns a path to the entry, for the system calls that take no directory.
func (e entry) procPath() string { return procPath(e.dir.fd) + "/" + e.name }

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// fail adds an operation and the entry's path to an error. It returns nil for nil.
func (e entry) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %.256q: %w", op, e, err)
}

func (e entry) stat() (stat unix.Stat_t, _ error) {
	err := unix.Fstatat(e.dir.fd, e.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, e.fail("stat", err)
}

func (e entry) open(flags int) (*os.File, error) {
	fd, err := unix.Openat(e.dir.fd, e.name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, e.fail("open", err)
	}
	return os.NewFile(uintptr(fd), e.name), nil
}

func (e entry) openDir() (*dir, error) {
	if e.dir.depth == maxDepth {
		return nil, refuse("%.256q... is over %d directories deep, which is the limit; remove that tree, or keep less", e, maxDepth)
	}
	file, err := e.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return &dir{file, int(file.Fd()), e.dir, e.name, e.dir.depth + 1}, nil
}

// each calls visit with the name of each entry, and stops at the first error.
func (d *dir) each(visit func(name string) error) error {
	for {
		names, err := d.Readdirnames(64)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}

// closeParents closes the directories between the root and the entry.
func (e entry) closeParents() {
	for d := e.dir; d.parent != nil; d = d.parent {
		d.Close()
	}
}

// eachKept checks each of the paths under d, and calls visit with those that don't lie inside another.
func (d *dir) eachKept(paths []string, visit func(entry) error) error {
	for _, kept := range paths {
		e, err := d.find(kept, paths)
		if err != nil {
			return err
		}
		if !Covers(paths, path.Dir(kept)) {
			err = visit(e)
		}
		e.closeParents()
		if err != nil {
			return err
		}
	}
	return nil
}

// find returns the entry of one of the kept paths, or a Refusal. The caller must close the entry's parents.
func (d *dir) find(kept string, all []string) (_ entry, err error) {
	names := strings.Split(kept[1:], "/")
	e := entry{d, names[0]}
	defer func() {
		if err != nil {
			e.closeParents()
		}
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG) {
			err = refuse("the session has no %q to keep; check the path, or create it first", kept)
		}
	}()
	for i, name := range names[1:] {
		if target := d.linkedDir(e); target != "" {
			return e, refuse("%q leads through the link %q; keep %q instead", kept, e, path.Join(target, path.Join(names[i+1:]...)))
		}
		parent, err := e.openDir()
		if err != nil {
			return e, err
		}
		e = entry{parent, name}
	}
	// Whoever names such a link most likely means the files behind it.
	if target := d.linkedDir(e); target != "" && !Covers(all, target) {
		return e, refuse("%q is only a link to the directory %q; keep that too", kept, target)
	}
	_, err = e.stat()
	return e, err
}

// linkedDir returns the path of the directory that an entry leads to, with d as the root. It returns "" unless the entry
// is a symbolic link to a directory.
func (d *dir) linkedDir(e entry) string {
	if stat, _ := e.stat(); stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		return ""
	}
	fd, err := unix.Openat2(d.fd, e.String(), &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return linkIntoStore(e)
	}
	defer unix.Close(fd)
	root, _ := os.Readlink(procPath(d.fd))
	target, _ := os.Readlink(procPath(fd))
	return path.Join("/", strings.TrimPrefix(target, root))
}

// linkIntoStore returns the target of a link if that is in one of the wire.ContainerDirs, or else "".
// Those are not mounted here, so such a link seems to lead nowhere.
func linkIntoStore(e entry) string {
	target, _ := os.Readlink(e.procPath())
	if !path.IsAbs(target) {
		target = path.Join(path.Dir(e.String()), target)
	}
	if target = path.Clean(target); Covers(wire.ContainerDirs, target) {
		return target
	}
	return ""
}

// refuseDevice refuses a device node, since the tenant's root has no right to make one.
func refuseDevice(e entry, stat *unix.Stat_t) error {
	if kind := stat.Mode & unix.S_IFMT; kind == unix.S_IFCHR || kind == unix.S_IFBLK {
		return refuse("%.256q is a device node, which no session can open or copy; remove it, or keep less", e)
	}
	return nil
}
