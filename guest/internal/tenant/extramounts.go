//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// An extraMount is a tool disk or one of the wire.ContainerDirs: a detached mount, and the path to attach it at.
type extraMount struct {
	noun string
	fd   int
	path string
}

// openExtraMounts copies the mounts that the init has staged. It must run before enterRoot drops the init's mounts.
func openExtraMounts(setup wire.Setup) ([]extraMount, error) {
	var extras []extraMount
	if setup.Containers {
		for _, path := range wire.ContainerDirs {
			// The init has logged why it could not create a directory.
			if fd, err := (mount{staged: wire.StagedLayers + wire.StoredContainerDir(path)}).open(); err == nil {
				extras = append(extras, extraMount{"directory", fd, path})
			}
		}
	}
	for i, path := range setup.ToolPaths {
		fd, err := mount{staged: wire.StagedTool(i)}.open()
		if err != nil {
			return nil, fmt.Errorf("make %s: %w", path, err)
		}
		extras = append(extras, extraMount{"tool disk", fd, path})
	}
	return extras, nil
}

// attachExtraMounts returns a warning for each mount that it could not attach.
func attachExtraMounts(extras []extraMount) (warnings []string) {
	for _, m := range extras {
		err := makeMountPoint(m.path)
		if err == nil {
			err = unix.MoveMount(m.fd, "", unix.AT_FDCWD, m.path, unix.MOVE_MOUNT_F_EMPTY_PATH)
		}
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("the %s for %s is left out until the next boot: %v", m.noun, m.path, err))
		}
		unix.Close(m.fd)
	}
	return warnings
}

// makeMountPoint makes path a directory. It first tries to follow any links among the parents, since an
// image may link /lib to /usr/lib. If that fails, it moves aside whatever is in the way.
func makeMountPoint(path string) error {
	err := moveAside(path)
	if err == nil {
		err = os.MkdirAll(path, 0o755)
	}
	if err == nil || errors.Is(err, unix.ENOSPC) { // moving things aside does not help on a full disk
		return err
	}
	var prefix string
	for name := range strings.SplitSeq(path[1:], "/") {
		prefix += "/" + name
		if err := moveAside(prefix); err != nil {
			return err
		}
	}
	return os.MkdirAll(path, 0o755)
}

// moveAside renames the file at path to the first free name among PATH.~1~, PATH.~2~ and so on. It leaves a
// directory alone.
func moveAside(path string) error {
	if info, err := os.Lstat(path); err != nil || info.IsDir() {
		return nil //nolint:nilerr // nothing is there to move
	}
	for n := 1; ; n++ {
		err := unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, fmt.Sprintf("%s.~%d~", path, n), unix.RENAME_NOREPLACE)
		if !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
}
