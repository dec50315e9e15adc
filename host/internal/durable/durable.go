// Package durable changes files so that a kill or a crash of the machine leaves the old contents or the new.
package durable

import (
	"os"
	"path/filepath"
)

// Sync flushes a file, or a directory's entries.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// Replace atomically replaces the contents of a file with mode 0600, and flushes it. Calls for the same path must
// not overlap.
func Replace(path string, data []byte) error {
	scratch := path + ".new"
	err := os.WriteFile(scratch, data, 0o600)
	if err == nil {
		err = Sync(scratch)
	}
	if err == nil {
		err = os.Rename(scratch, path)
	}
	if err != nil {
		_ = os.Remove(scratch)
		return err
	}
	return Sync(filepath.Dir(path))
}
