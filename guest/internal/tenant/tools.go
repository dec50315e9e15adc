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

// A toolDisk is a mount that is not yet attached, and the path that it is for.
type toolDisk struct {
	fd   int
	path string
}

// openTools copies the staged tool disks, while the init's mounts are still in sight.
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

// attachTools attaches all that it can, and returns why it left out the others.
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

// makeMountPoint makes path a directory. Links among its parents are followed if that works,
// since an image may have /lib lead to /usr/lib. Whatever else is in the way is set aside.
func makeMountPoint(path string) error {
	err := setAside(path)
	if err == nil {
		err = os.MkdirAll(path, 0o755)
	}
	if err == nil || errors.Is(err, unix.ENOSPC) { // on a full disk, the links are not to blame
		return err
	}
	var prefix string
	for name := range strings.SplitSeq(path[1:], "/") {
		prefix += "/" + name
		if err := setAside(prefix); err != nil {
			return err
		}
	}
	return os.MkdirAll(path, 0o755)
}

// setAside renames what is at path, unless it is a directory, to the first free name of PATH.~1~ and so on.
func setAside(path string) error {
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
