//go:build linux

package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/durable"
)

// IsTransient reports whether a failure to read a file says nothing about the file, as when descriptors or memory
// have run out, or its file system is away. What is stored must then be neither replaced nor called damaged.
func IsTransient(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && errno != unix.ENOENT && errno != unix.ENOTDIR && errno != unix.EISDIR
}

func lockFile(path string, flags, how int) (*os.File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

func unlock(lock *os.File) error {
	// A child between fork and exec shares the descriptor, so closing it might not unlock it yet.
	return errors.Join(unix.Flock(int(lock.Fd()), unix.LOCK_UN), lock.Close())
}

func writeJSON[Record Session | Memory | Usage](path string, record Record) error {
	text, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	return durable.Replace(path, append(text, '\n'))
}
