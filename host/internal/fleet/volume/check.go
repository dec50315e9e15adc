//go:build linux

package volume

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// localTypes are the file systems of one machine. Nodes can share one only if they all run on that machine.
var localTypes = []string{"ext4", "xfs", "btrfs", "zfs", "tmpfs", "overlay"}

// nfsCure has the options with which NFS must be mounted.
const nfsCure = "mount it with -o vers=4.2,hard,actimeo=0"

// Check returns an error unless a directory is on a file system that can keep a fleet's promises.
// It reports whether that file system belongs to this machine alone.
func Check(dir string) (isLocal bool, _ error) {
	m, err := mountOf(dir)
	if err != nil {
		return false, errkind.Invalid.Errorf("can't use the volume: %v; name a directory on it in --volume", err)
	}
	recovers, _ := os.ReadFile("/sys/module/nfs/parameters/recover_lost_locks")
	if err = m.check(strings.HasPrefix(string(recovers), "Y")); err == nil {
		err = probe(dir)
	}
	if err != nil {
		return false, errkind.Invalid.Errorf("the volume %s can't hold a fleet: %v", dir, err)
	}
	return slices.Contains(localTypes, m.kind), nil
}

// A mount is a file system's type and its options.
type mount struct {
	kind    string
	options []string
}

func mountOf(dir string) (mount, error) {
	var info unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir+"/", 0, unix.STATX_MNT_ID, &info); err != nil {
		return mount{}, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return mount{}, err
	}
	return findMount(string(table), info.Mnt_id)
}

// findMount reads the mount with an ID from the text of a mountinfo file.
func findMount(table string, id uint64) (mount, error) {
	for line := range strings.Lines(table) {
		_, described, _ := strings.Cut(line, " - ")
		if fields := strings.Split(strings.TrimSpace(described), " "); len(fields) == 3 && strings.HasPrefix(line, fmt.Sprint(id, " ")) {
			return mount{fields[0], strings.Split(fields[2], ",")}, nil
		}
	}
	return mount{}, errors.New("the kernel does not list its mount")
}

func (m mount) check(recoversLostLocks bool) error {
	has := func(option string) bool { return slices.Contains(m.options, option) }
	switch {
	case m.kind == "ceph" || slices.Contains(localTypes, m.kind):
		return nil
	case m.kind != "nfs" && m.kind != "nfs4":
		return fmt.Errorf("%s is not known to stop the writes of a machine that has lost its locks; use NFS 4.2 or the kernel's CephFS", m.kind)
	case !has("vers=4.2"):
		return errors.New("only version 4.2 of NFS has both locks that expire and holes; " + nfsCure)
	case !has("hard"):
		return errors.New("a soft mount can lose writes; " + nfsCure)
	case !has("acregmax=0") || !has("acdirmax=0"):
		return errors.New("this machine caches file attributes, and so would miss other nodes' changes; " + nfsCure)
	case !has("local_lock=none"):
		return errors.New("its locks hold only on this machine; mount it without local_lock")
	case recoversLostLocks:
		return errors.New("this machine would write on after losing a lock; turn the kernel's nfs.recover_lost_locks off")
	}
	return nil
}

// probe tries the operations that not every server has.
func probe(dir string) error {
	file, err := os.CreateTemp(dir, ".probe-")
	if err != nil {
		return fmt.Errorf("%w; the daemon's user must be able to write there", err)
	}
	path := file.Name()
	defer os.Remove(path)
	defer os.Remove(path + ".link")
	defer os.Remove(path + ".symlink")
	defer file.Close()
	if isSquashed(file) {
		return errors.New("its server treats root as another user, so a VM's jail can't be given its disk; export it with no_root_squash")
	}
	const size = 1 << 20
	if err := writeThrough(file, make([]byte, size), 0); err != nil && !state.IsFull(err) { // a fleet must start on a full volume, to free it
		return err
	}
	lacks := func(what string, err error) error {
		if err == nil || state.IsFull(err) {
			return nil
		}
		return fmt.Errorf("it has no %s (%w); use a server that has", what, err)
	}
	return cmp.Or(
		lacks("holes", unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size)),
		lacks("hard links", os.Link(path, path+".link")),
		lacks("symbolic links", os.Symlink(filepath.Base(path), path+".symlink")),
		lacks("locks", probeLock(file)),
	)
}

// isSquashed reports whether this process is root, and yet a file that it has created belongs to another user.
func isSquashed(created *os.File) bool {
	var info unix.Stat_t
	return os.Geteuid() == 0 && unix.Fstat(int(created.Fd()), &info) == nil && info.Uid != 0
}

func probeLock(file *os.File) error {
	if err := tryLock(file, unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return err
	}
	other, err := os.Open(file.Name())
	if err != nil {
		return err
	}
	defer other.Close()
	if locked, err := isLocked(other); !locked {
		return cmp.Or(err, errors.New("a lock that was taken doesn't show"))
	}
	return nil
}
