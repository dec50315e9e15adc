//go:build linux

// Treemix makes random changes of every kind under some directories. It prints a line that differs at each run.
//
//	treemix [-rework] SEED COUNT DIR...
//
// It makes COUNT changes in each directory, and no hard link or rename between two of them.
// With -rework, most changes rename, replace or edit what is there already, and a process stays behind to keep files mapped.
package main

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	rework = flag.Bool("rework", false, "mostly change what is there already")
	mapper = flag.Bool("mapper", false, "be the process that keeps files mapped")
)

func main() {
	flag.Parse()
	if *mapper {
		log.Fatal(serveMappings())
	}
	seed, _ := strconv.ParseUint(flag.Arg(0), 10, 64)
	count, _ := strconv.Atoi(flag.Arg(1))
	random := rand.New(rand.NewPCG(seed, 0))
	for _, root := range flag.Args()[2:] {
		t := tree{Rand: random, root: root}
		t.scan()
		for range count {
			if err := t.change(); err != nil {
				log.Fatal(err)
			}
		}
	}
	fmt.Println(rand.Uint64())
}

type tree struct {
	*rand.Rand
	root                string
	dirs, files, others []string // the first directory is the root
}

func (t *tree) scan() {
	t.dirs, t.files, t.others = nil, nil, nil
	if err := filepath.WalkDir(t.root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			t.note(path, entry.Type())
		}
		return err
	}); err != nil {
		log.Fatal(err)
	}
}

func (t *tree) note(path string, kind fs.FileMode) {
	switch {
	case kind.IsDir():
		t.dirs = append(t.dirs, path)
	case kind.IsRegular():
		t.files = append(t.files, path)
	default:
		t.others = append(t.others, path)
	}
}

func (t *tree) pick(lists ...[]string) string {
	all := slices.Concat(lists...)
	return all[t.IntN(len(all))]
}

// add calls create with a path that is free.
func (t *tree) add(kind fs.FileMode, create func(path string) error) error {
	path := fmt.Sprintf("%s/%s%x", t.pick(t.dirs), t.pick([]string{"", ".", " ", "-", "\n", "\xff", ".wh."}), t.Uint64())
	t.note(path, kind)
	return create(path)
}

func (t *tree) change() error {
	if len(t.files) == 0 {
		return t.add(0, t.write)
	}
	if *rework && t.IntN(3) > 0 {
		defer t.scan()
		return t.rework()
	}
	file, fileOrDir, anything := t.pick(t.files), t.pick(t.files, t.dirs), t.pick(t.files, t.dirs[1:], t.others)
	switch t.IntN(20) {
	case 0, 1:
		return t.add(fs.ModeDir, func(path string) error { return os.Mkdir(path, 0o755) })
	case 2:
		target := t.pick([]string{"/etc", "/proc/self/fd", "../../../../records", "nothing", anything, strings.Repeat("long/", 100)})
		return t.add(fs.ModeSymlink, func(path string) error { return os.Symlink(target, path) })
	case 3:
		kind := []uint32{unix.S_IFIFO, unix.S_IFSOCK}[t.IntN(2)]
		return t.add(fs.ModeIrregular, func(path string) error { return unix.Mknod(path, kind|0o640, 0) })
	case 4:
		return t.add(0, func(path string) error { return os.Link(file, path) })
	case 5:
		if other := t.pick(t.files, t.others); other != file {
			defer t.scan()
			return t.add(0, func(path string) error { return os.Link(other, path) })
		}
		return nil
	case 6:
		defer t.scan()
		return t.add(0, func(path string) error { return rename(anything, path, 0) })
	case 7:
		defer t.scan()
		return os.RemoveAll(anything)
	case 8:
		return os.Lchown(anything, t.id(), t.id())
	case 9:
		return unix.Chmod(fileOrDir, t.Uint32N(0o10000))
	case 10:
		time := unix.NsecToTimespec(t.Int64N(1 << 62))
		return unix.UtimesNanoAt(unix.AT_FDCWD, anything, []unix.Timespec{time, time}, unix.AT_SYMLINK_NOFOLLOW)
	case 11:
		return unix.Setxattr(fileOrDir, t.pick([]string{"user.a", "user.b", "user.overlay.opaque"}), t.bytes(t.IntN(300)), 0)
	case 12:
		return unix.Setxattr(fileOrDir, "system.posix_acl_access", t.acl(), 0)
	case 13:
		return unix.Setxattr(t.pick(t.dirs), "system.posix_acl_default", t.acl(), 0)
	case 14:
		const revision2, effective = 0x02000000, 1
		return unix.Setxattr(file, "security.capability", encode([5]uint32{revision2 | effective, 1 << t.IntN(14)}), 0)
	case 15:
		return os.Truncate(file, t.Int64N(1<<19))
	case 16:
		return t.write(file)
	default:
		return t.add(0, t.write)
	}
}

// write writes at a random offset, and so usually leaves a hole.
func (t *tree) write(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(t.bytes(t.IntN(1<<t.IntN(19))), t.Int64N(1<<t.IntN(19)))
	return errors.Join(err, file.Close())
}

func (t *tree) bytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(t.Uint32()), byte(t.Uint32())}).Read(data) // never fails
	return data
}

func (t *tree) id() int { return []int{0, 1, 1000, 65534, 1 << 30, 1<<32 - 2}[t.IntN(6)] }

// acl returns an ACL that names one user, in the form of its extended attribute.
func (t *tree) acl() []byte {
	const version, owner, user, group, mask, others = 2, 1, 2, 4, 16, 32
	acl := encode(uint32(version))
	for _, tag := range []uint32{owner, user, group, mask, others} {
		acl = append(acl, encode([2]uint32{tag | t.Uint32N(8)<<16, uint32(t.id())})...)
	}
	return acl
}

func encode(value any) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, value) // fails only for a type without a fixed size
	return data
}

// rename does nothing if the paths don't suit each other, as when a directory would go into itself.
// An overlay also refuses to move one of the image's directories that has a long path.
func rename(from, to string, flags uint) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flags)
	return ignore(err, unix.EINVAL, unix.EEXIST, unix.ENOTEMPTY, unix.EISDIR, unix.ENOTDIR, unix.EXDEV)
}

func ignore(err error, errnos ...unix.Errno) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok && slices.Contains(errnos, errno) {
		return nil
	}
	return err
}
