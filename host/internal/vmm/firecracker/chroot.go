//go:build linux

package firecracker

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// withPrivateMounts calls do in a new mount namespace. Only the processes that do starts see its mounts. The
// mounts vanish when those processes exit, so no crash can leave one behind. The processes also get an empty
// network namespace, which keeps them from the host's ports and abstract sockets.
func withPrivateMounts(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread exits with this goroutine
		if unix.Gettid() == unix.Getpid() {
			// The main thread never exits. Holding it here forces the next goroutine onto another thread.
			defer runtime.UnlockOSThread()
			done <- withPrivateMounts(do)
			return
		}
		err := os.NewSyscallError("unshare the mounts", unix.Unshare(unix.CLONE_NEWNS|unix.CLONE_NEWNET))
		if err == nil {
			err = mount("", "/", unix.MS_SLAVE|unix.MS_REC)
		}
		if err == nil {
			err = do()
		}
		done <- err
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
		if err := os.WriteFile(target, nil, 0o600); err != nil {
			return err
		}
		var err error
		if file.Writable {
			err = mountWritable(file.Path, target, id)
		} else {
			err = mountReadOnly(file.Path, target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mountReadOnly lets a jail read a file, without changing the file's owner or mode. If the file is not
// world-readable, the jail gets a copy.
func mountReadOnly(path, target string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Mode()&0o004 == 0 {
		if err := errors.Join(copyFile(target, path), os.Chmod(target, 0o444)); err != nil {
			return err
		}
		path = target
	}
	return bind(path, target, unix.MS_RDONLY|unix.MS_NODEV|unix.MS_NOEXEC)
}

// mountWritable lets a jail's group open a disk for writing, until reclaimDisks is called. The disk keeps its
// owner.
func mountWritable(path, target string, group int) error {
	if err := errors.Join(os.Chown(path, -1, group), os.Chmod(path, 0o660)); err != nil {
		return err
	}
	return bind(path, target, unix.MS_NODEV|unix.MS_NOEXEC)
}

// reclaimDisks takes back the access that mountWritable gave. Firecracker has opened the disks by then, so nothing
// is left to do when it exits. A crash before this point does no harm: the disk's directory is private, and the
// next jailed start restores the mode.
func reclaimDisks(m vmm.Machine) {
	for _, disk := range m.Disks {
		if directory, err := os.Stat(filepath.Dir(disk.Path)); err == nil && disk.Writable {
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
