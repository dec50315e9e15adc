package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// createUnnamed makes a file on dir's file system that is in no directory.
func createUnnamed(root *os.Root, dir string, perm fs.FileMode) (*os.File, error) {
	file, err := root.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, perm)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(procPath(file)); err != nil { // without /proc, it could never get a name
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// linkUnnamed gives a file from createUnnamed a name, which must not exist yet.
func linkUnnamed(root *os.Root, file *os.File, name string) error {
	dir, err := root.OpenFile(filepath.Dir(name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Linkat(unix.AT_FDCWD, procPath(file), int(dir.Fd()), filepath.Base(name), unix.AT_SYMLINK_FOLLOW); err != nil {
		return &fs.PathError{Op: "create", Path: filepath.Join(root.Name(), name), Err: err}
	}
	return nil
}

func procPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }
