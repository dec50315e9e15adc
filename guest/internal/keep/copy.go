//go:build linux

package keep

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Copy makes some paths under newRoot exactly what they are under oldRoot. A parent that newRoot lacks is made like the
// old one, and is otherwise empty. Nothing else may change either tree meanwhile.
func Copy(oldRoot, newRoot string, paths []string) error {
	return withCopier(oldRoot, newRoot, func(from *dir, c *copier) error { return from.eachKept(paths, c.replace) })
}

// CopyLayers copies some entries of one directory to another that lacks them. They may hold an overlay's layers, whose
// whiteouts and attributes only the guest's own root can copy.
func CopyLayers(oldDir, newDir string, names []string) error {
	return withCopier(oldDir, newDir, func(from *dir, c *copier) (err error) {
		c.devices = true
		for i := 0; i < len(names) && err == nil; i++ {
			err = c.copy(entry{from, names[i]}, entry{c.root, names[i]})
		}
		return err
	})
}

func withCopier(oldRoot, newRoot string, do func(from *dir, c *copier) error) error {
	from, err := openRoot(oldRoot)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := openRoot(newRoot)
	if err != nil {
		return err
	}
	defer to.Close()
	links, err := os.MkdirTemp(newRoot, ".links-")
	if err != nil {
		return err
	}
	return cmp.Or(do(from, &copier{root: to, links: links, buffer: make([]byte, 256<<10)}), os.RemoveAll(links))
}

type copier struct {
	root *dir // the new one
	// links is a directory in which each copy of a file with several names has one more name: its source's inode number.
	// So remembering those files takes no memory.
	links   string
	buffer  []byte
	devices bool // device nodes are copied, and not refused
}

// replace copies an entry in place of whatever the new root has at its path.
func (c *copier) replace(source entry) error {
	target, err := c.makeParents(source)
	if err != nil {
		return err
	}
	defer target.closeParents()
	if err := os.RemoveAll(target.procPath()); err != nil {
		return target.fail("replace", err)
	}
	return c.copy(source, target)
}

// makeParents returns the entry of the new root that has the same path as source. The caller must close its parents.
func (c *copier) makeParents(source entry) (entry, error) {
	if source.dir.parent == nil {
		return entry{c.root, source.name}, nil
	}
	oldParent := entry{source.dir.parent, source.dir.name}
	newParent, err := c.makeParents(oldParent)
	if err != nil {
		return entry{}, err
	}
	if _, err = newParent.stat(); errors.Is(err, unix.ENOENT) {
		err = c.copyEmptyDir(oldParent, newParent)
	}
	var d *dir
	if err == nil {
		d, err = newParent.openDir()
	}
	if err != nil {
		newParent.closeParents()
	}
	if errors.Is(err, unix.ENOTDIR) {
		err = refuse("in the new image, %q is a link or a file; keep all of %[1]q, or move what you need out of it first", newParent)
	}
	return entry{d, source.name}, err
}

func (c *copier) copyEmptyDir(source, target entry) error {
	stat, err := source.stat()
	if err != nil {
		return err
	}
	if err := unix.Mkdirat(target.dir.fd, target.name, 0o700); err != nil {
		return target.fail("create", err)
	}
	return c.copyAttributes(source, target, &stat)
}

// copy copies a file of any type, and all that is in it, to a name that is free.
func (c *copier) copy(source, target entry) error {
	stat, err := source.stat()
	if err == nil && !c.devices {
		err = refuseDevice(source, &stat)
	}
	if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR || stat.Nlink < 2 {
		return c.create(source, target, &stat)
	}
	link := c.links + "/" + strconv.FormatUint(stat.Ino, 10)
	if err := unix.Linkat(unix.AT_FDCWD, link, target.dir.fd, target.name, 0); !errors.Is(err, unix.ENOENT) {
		return target.fail("link", err)
	}
	if err := c.create(source, target, &stat); err != nil {
		return err
	}
	return target.fail("link", unix.Linkat(target.dir.fd, target.name, unix.AT_FDCWD, link, 0))
}

func (c *copier) create(source, target entry, stat *unix.Stat_t) (err error) {
	switch kind := stat.Mode & unix.S_IFMT; kind {
	case unix.S_IFDIR:
		err = c.copyDir(source, target)
	case unix.S_IFREG:
		err = c.copyFile(source, target, stat.Size)
	case unix.S_IFLNK:
		var size int
		if size, err = unix.Readlinkat(source.dir.fd, source.name, c.buffer); err == nil {
			err = unix.Symlinkat(string(c.buffer[:size]), target.dir.fd, target.name)
		}
		err = source.fail("copy", err)
	default: // a FIFO, a socket or a device node
		err = target.fail("create", unix.Mknodat(target.dir.fd, target.name, kind|0o600, int(stat.Rdev)))
	}
	if err != nil {
		return err
	}
	return c.copyAttributes(source, target, stat)
}

func (c *copier) copyDir(source, target entry) error {
	if err := unix.Mkdirat(target.dir.fd, target.name, 0o700); err != nil {
		return target.fail("create", err)
	}
	from, err := source.openDir()
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := target.openDir()
	if err != nil {
		return err
	}
	defer to.Close()
	return from.each(func(name string) error { return c.copy(entry{from, name}, entry{to, name}) })
}

func (c *copier) copyFile(source, target entry, size int64) error {
	from, err := source.open(unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := target.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
	if err != nil {
		return err
	}
	return source.fail("copy", cmp.Or(c.copyData(from, to, size), to.Close()))
}

// copyData leaves a hole wherever the source has one.
func (c *copier) copyData(from, to *os.File, size int64) error {
	for end := int64(0); end < size; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // the rest is a hole
			return to.Truncate(size)
		} else if err != nil {
			return err
		}
		if end, err = from.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start), c.buffer); err != nil {
			return err
		}
	}
	return nil
}

// copyAttributes sets the owner first, since a change of owner clears the set-ID bits and the file capabilities.
func (c *copier) copyAttributes(source, target entry, stat *unix.Stat_t) error {
	err := unix.Fchownat(target.dir.fd, target.name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = cmp.Or(c.copyXattrs(source.procPath(), target.procPath()), unix.Fchmodat(target.dir.fd, target.name, stat.Mode&0o7777, 0))
	}
	if err == nil {
		err = unix.UtimesNanoAt(target.dir.fd, target.name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
	}
	return target.fail("set the attributes of", err)
}

// copyXattrs copies the extended attributes, which include the ACLs and the file capabilities.
func (c *copier) copyXattrs(source, target string) error {
	inherited, err := c.listXattrs(target) // the ACLs that its directory gives to new files
	for _, name := range inherited {
		err = cmp.Or(err, unix.Lremovexattr(target, name))
	}
	if err != nil {
		return err
	}
	names, err := c.listXattrs(source)
	if err != nil {
		return err
	}
	for _, name := range names {
		size, err := unix.Lgetxattr(source, name, c.buffer)
		if err == nil {
			err = unix.Lsetxattr(target, name, c.buffer[:size], 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listXattrs leaves out the labels of security modules. An image can bring those, but the guest's kernel has no use
// for them, and the tenant's root can't set them.
func (c *copier) listXattrs(file string) (names []string, _ error) {
	size, err := unix.Llistxattr(file, nil) // with no buffer, the kernel needn't allocate one
	if err == nil && size > 0 {
		size, err = unix.Llistxattr(file, c.buffer[:size])
	}
	if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(string(c.buffer[:size]), "\x00") {
		if name != "" && (!strings.HasPrefix(name, "security.") || name == "security.capability") {
			names = append(names, name)
		}
	}
	return names, nil
}
