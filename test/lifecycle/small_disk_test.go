//go:build linux

package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// A smallDisk is a file system for a test to fill. It is mounted in another process's namespace and reached through /proc.
// So it needs no root, and it disappears with the test. It can't hold a jail.
type smallDisk struct {
	root string
	dir  string // a state directory on the file system
}

func newSmallDisk(t *testing.T, size int64) smallDisk {
	t.Helper()
	mountPoint := t.TempDir()
	unshare := []string{"unshare", "--mount"}
	if os.Geteuid() != 0 {
		unshare = rig.UnshareUser("--mount")
	}
	pid := rig.HoldNamespaces(t, unshare, `mount -t tmpfs -o "size=$2" small "$1"`, mountPoint, fmt.Sprint(size))
	root := fmt.Sprintf("/proc/%d/root%s", pid, mountPoint)
	return smallDiskAt(t, root)
}

// smallDiskAt makes the state directory on a file system that is mounted at root.
// That directory has no blank VM yet, so the host saves its own on the file system under test.
func smallDiskAt(t *testing.T, root string) smallDisk {
	t.Helper()
	dir := filepath.Join(root, "state")
	rig.Must(t, errors.Join(rig.SeedImages(dir), os.RemoveAll(filepath.Join(dir, "blanks"))))
	return smallDisk{root, rig.RemoveSessionsAtEnd(t, dir)}
}

// fill uses up the free space, except for leave bytes.
func (d smallDisk) fill(leave int64) {
	filler, _ := os.OpenFile(filepath.Join(d.root, "filler"), os.O_WRONLY|os.O_CREATE, 0o600)
	defer filler.Close()
	stats := new(unix.Statfs_t)
	for unix.Statfs(d.root, stats) == nil && int64(stats.Bavail)*stats.Bsize > leave {
		end, _ := filler.Seek(0, unix.SEEK_END)
		if err := unix.Fallocate(int(filler.Fd()), 0, end, min(int64(stats.Bavail)*stats.Bsize-leave, 32<<20)); err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EINTR) {
			panic(err)
		}
	}
}

// unfill truncates the filler, because XFS frees the blocks of a removed file only later.
func (d smallDisk) unfill() { _ = os.Truncate(filepath.Join(d.root, "filler"), 0) }
