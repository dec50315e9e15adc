package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// createUnnamed makes a file on dir's file system that is in no directory. The file's Name is a path in /proc that
// opens it again.
func createUnnamed(dir string) (*os.File, error) {
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), fmt.Sprintf("/proc/self/fd/%d", fd))
	if _, err := os.Stat(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func linkUnnamed(f *os.File, path string) error {
	if err := unix.Linkat(unix.AT_FDCWD, f.Name(), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); err != nil {
		return &fs.PathError{Op: "create", Path: path, Err: err}
	}
	return nil
}

// describeFile writes a line that changes with a file's content or attributes.
func describeFile(w io.Writer, name string, info fs.FileInfo) {
	stat := info.Sys().(*syscall.Stat_t)
	fmt.Fprintf(w, "%q %d %d %d %d %d\n", name, stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
}

// sharedInode identifies a file that has several names.
func sharedInode(info fs.FileInfo) (id inodeID, shared bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return inodeID{stat.Dev, stat.Ino}, stat.Nlink > 1 && !info.IsDir()
}

// readXattrs returns a file's extended attributes, as a tar would record them.
func readXattrs(path string) (map[string]string, error) {
	size, err := unix.Llistxattr(path, nil)
	if err == nil && size == 0 || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	buffer := make([]byte, 64<<10) // the most that Linux returns
	if size, err = unix.Llistxattr(path, buffer); err != nil {
		return nil, fmt.Errorf("list its extended attributes: %w", err)
	}
	records := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		if size, err = unix.Lgetxattr(path, name, buffer); err != nil {
			return nil, fmt.Errorf("read its attribute %q: %w", name, err)
		}
		records[xattrRecord+name] = string(buffer[:size])
	}
	return records, nil
}

// cancelAsGroup makes the end of cmd's context send SIGTERM to cmd and all that it started, so that they can clean
// up.
func cancelAsGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
}
