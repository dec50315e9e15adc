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

// A toolDisk is a detached mount, and the path to attach it at.
type toolDisk struct {
	fd   int
	path string
}

// openTools copies the mounts of the staged tool disks. It must run before enterRoot drops the init's
// mounts.
func openTools(paths []string) ([]toolDisk, error) {
	var tools []toolDisk
	for i, path := range paths {
		fd, err := mount{staged: wire.StagedTool(i)}.open()
		if err != nil {
			return nil, fmt.Errorf("make %s: %w", path, err)
		}
		tools = append(tools, toolDisk{fd, path})
	}
	return tools, nil
}

// attachTools attaches the tool disks, and returns a warning for each that it could not attach.
func attachTools(tools []toolDisk) (warnings []string) {
	for _, tool := range tools {
		err := makeMountPoint(tool.path)
		if err == nil {
			err = unix.MoveMount(tool.fd, "", unix.AT_FDCWD, tool.path, unix.MOVE_MOUNT_F_EMPTY_PATH)
		}
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("the tool disk for %s is left out until the next boot: %v", tool.path, err))
		}
		unix.Close(tool.fd)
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
