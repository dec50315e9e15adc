package durable

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// WriteFile replaces the file at path with what write writes, and flushes it to disk. A failure or a crash never
// leaves part of the new contents there. See [Place].
func WriteFile(path string, perm fs.FileMode, write func(io.Writer) error) error {
	dir, name := filepath.Split(path)
	dir = cmp.Or(dir, ".")
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = Place(root, name, perm, func(file *os.File) error {
		if err := write(file); err != nil {
			return err
		}
		return file.Sync()
	})
	if err != nil || runtime.GOOS == "windows" { // Windows can't flush a directory
		return err
	}
	return Sync(dir)
}

// Place creates a file with perm less the umask, and calls fill to write it. Only then does the file get its name,
// replacing any file or link there. Place does not flush the file.
//
// On Linux the file has no name while it is written, so not even a kill leaves a part of it. On other systems,
// and on a file system without O_TMPFILE, it is called .waxvm-* meanwhile.
func Place(root *os.Root, name string, perm fs.FileMode, fill func(*os.File) error) error {
	file, err := createUnnamed(root, filepath.Dir(name), perm)
	if err != nil {
		return placeByRename(root, name, perm, fill)
	}
	defer file.Close()
	if err := fill(file); err != nil {
		return err
	}
	return Link(root, name, func(name string) error { return linkUnnamed(root, file, name) })
}

func placeByRename(root *os.Root, name string, perm fs.FileMode, fill func(*os.File) error) error {
	return renameOver(root, name, func(temporary string) error {
		file, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
		if err != nil {
			return &fs.PathError{Op: "create", Path: filepath.Join(root.Name(), name), Err: errors.Unwrap(err)}
		}
		return cmp.Or(fill(file), file.Close())
	})
}

// Link calls link to create a hard or symbolic link at name, replacing any file or link there.
func Link(root *os.Root, name string, link func(name string) error) error {
	if err := link(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return renameOver(root, name, link) // a link can't replace a file, but a rename can
}

// renameOver calls create to make an entry with a temporary name in name's directory, and renames it to name.
func renameOver(root *os.Root, name string, create func(temporary string) error) error {
	temporary := filepath.Join(filepath.Dir(name), ".waxvm-"+rand.Text())
	err := create(temporary)
	if err == nil {
		allowReplacing(root, name)
		err = root.Rename(temporary, name)
	}
	if err != nil {
		_ = root.Remove(temporary)
	}
	return err
}

// allowReplacing clears a file's read-only attribute on Windows, where it forbids a rename over the file.
func allowReplacing(root *os.Root, name string) {
	if runtime.GOOS != "windows" {
		return
	}
	if info, err := root.Lstat(name); err == nil && info.Mode() == 0o444 {
		_ = root.Chmod(name, 0o666) // if this fails, the rename reports the problem
	}
}
