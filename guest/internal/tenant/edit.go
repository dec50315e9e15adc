//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// readSmallFile reads a file that the tenant controls. It refuses anything but a regular file of up to 1
// MiB. If the file can't be opened, it returns nil and no error.
func readSmallFile(name string) ([]byte, error) {
	const maxSize = 1 << 20 // the parsed file must fit in the smallest guest's memory
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil //nolint:nilerr // treat the file as missing
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil, fmt.Errorf("%s is not a file of under 1 MiB", name)
	}
	return io.ReadAll(io.LimitReader(file, 2*maxSize))
}

// editFile replaces the contents of a file with what change returns, and creates the file if need be. It
// writes nothing if the contents stay the same.
func editFile(name string, change func(old string) string) error {
	old, err := readSmallFile(name)
	if err != nil {
		return err
	}
	edited := change(string(old))
	if edited == string(old) {
		return nil
	}
	_ = os.MkdirAll(path.Dir(name), 0o755) // if this fails, so does OpenFile
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	// The file is truncated last. Until then it keeps its blocks, so the old contents can be restored even
	// on a full disk.
	if _, err := file.WriteString(edited); err != nil {
		_, undoErr := file.WriteAt(old, 0)
		return errors.Join(err, undoErr, file.Truncate(int64(len(old))))
	}
	return file.Truncate(int64(len(edited)))
}

func writeFile(name, text string) error { return editFile(name, func(string) string { return text }) }
