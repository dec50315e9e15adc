//go:build linux

package firecracker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// withPrivateMounts calls do in a new mount namespace. Only the processes that do starts see its mounts. The
// mounts vanish when those processes exit, so no crash can leave one behind. The processes also get an empty
// network namespace, which keeps them from the host's ports and abstract sockets.
func withPrivateMounts(do func() error) error {
	return onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("unshare the mounts", err)
		}
		if err := mount("", "/", unix.MS_SLAVE|unix.MS_REC); err != nil {
			return err
		}
		return do()
	})
}

// onOwnThread calls do on a thread that exits afterwards, so that do can change the thread's namespaces.
func onOwnThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread exits with this goroutine
		if unix.Gettid() == unix.Getpid() {
			// The main thread never exits. Holding it here forces the next goroutine onto another thread.
			defer runtime.UnlockOSThread()
			done <- onOwnThread(do)
			return
		}
		done <- do()
	}()
	return <-done
}

// prepareRoot makes a jail's root directory, and mounts the machine's files in it for the user and group id.
// Unlike hard links, mounts can cross file systems, and can be read-only whatever the file's mode.
func prepareRoot(root string, id int, m vmm.Machine) error {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return err
	}
	// The jailer puts a program and devices here. They must work even if the state directory is mounted noexec or
	// nodev.
	if err := bind(root, root, 0); err != nil {
		return err
	}
	for name, file := range files(m) {
		target := filepath.Join(root, name)
		if file.Path == "" {
			if err := cmp.Or(makePlaceholder(target, m), os.Chown(target, id, id)); err != nil {
				return err
			}
			continue
		}
		if err := os.WriteFile(target, nil, 0o600); err != nil {
			return err
		}
		source, flags, err := grant(file, target, id)
		if err == nil {
			err = bind(source, target, flags)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mountInJail is like prepareRoot, for one file and a jail in which the process pid already runs.
func mountInJail(pid int, root, name string, file vmm.Disk) error {
	id, err := strconv.Atoi(filepath.Base(filepath.Dir(root)))
	if err != nil {
		return err
	}
	source, flags, err := grant(file, filepath.Join(root, name), id)
	if err != nil {
		return err
	}
	// The source can't be reached from inside the jail, so its mount is made first, and attached there.
	detached, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &fs.PathError{Op: "mount", Path: source, Err: err}
	}
	defer unix.Close(detached)
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	return onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("enter the jail", err)
		}
		if err := unix.MoveMount(detached, "", unix.AT_FDCWD, "/"+name, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return &fs.PathError{Op: "mount", Path: name, Err: err}
		}
		return setFlags("/"+name, flags)
	})
}

// grant lets a jail's user and group open a file. It returns what to mount on the file target, and with which flags.
//
// A session's disk keeps its owner, and belongs to the jail's group until reclaimDisks is called.
// Any other file keeps its owner and mode. If it is not world-readable, the jail gets a copy.
func grant(file vmm.Disk, target string, id int) (source string, flags uintptr, _ error) {
	const restricted = unix.MS_NODEV | unix.MS_NOEXEC
	if file.Writable {
		return file.Path, restricted, errors.Join(os.Chown(file.Path, -1, id), os.Chmod(file.Path, 0o660))
	}
	if file.Private {
		return file.Path, restricted | unix.MS_RDONLY, errors.Join(os.Chown(file.Path, -1, id), os.Chmod(file.Path, 0o640))
	}
	info, err := os.Stat(file.Path)
	if err != nil || info.Mode()&0o004 != 0 {
		return file.Path, restricted | unix.MS_RDONLY, err
	}
	return target, restricted | unix.MS_RDONLY, errors.Join(copyFile(target, file.Path), os.Chmod(target, 0o444))
}

// reclaimDisks takes back the access that grant gave. Firecracker has opened the disks by then, so nothing
// is left to do when it exits. A crash before this point does no harm: the disk's directory is private, and the
// next jailed start restores the mode. A disk on a fleet's volume stays as it is, since NFS checks the mode at each write.
func reclaimDisks(m vmm.Machine) {
	if m.Shared {
		return
	}
	for _, disk := range m.Disks {
		if directory, err := os.Stat(filepath.Dir(disk.Path)); err == nil && (disk.Writable || disk.Private) && disk.Path != "" {
			_ = os.Chmod(disk.Path, 0o600)
			_ = os.Chown(disk.Path, -1, int(directory.Sys().(*syscall.Stat_t).Gid))
		}
	}
}

// bind mounts source on target. The new mount has these flags instead of the source's.
func bind(source, target string, flags uintptr) error {
	if err := mount(source, target, unix.MS_BIND); err != nil {
		return err
	}
	return setFlags(target, flags)
}

func setFlags(target string, flags uintptr) error {
	return mount("", target, unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOSUID|flags)
}

func mount(source, target string, flags uintptr) error {
	if err := unix.Mount(source, target, "", flags, ""); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

func copyFile(dst, src string) error {
	from, err := os.Open(src)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.Create(dst)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
