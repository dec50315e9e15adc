// Package assets finds and checks the files that every guest needs.
package assets

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The assets' file names.
const (
	Kernel = "vmlinux"
	Boot   = "boot.img" // holds the init
	Base   = "base.img"
	Vsock  = "waxvm-vsock"
	Label  = "version" // holds a Stamp
)

// setupHint ends each error about missing or damaged assets.
var setupHint = "run " + setupCommand() + ", or name the directory of assets in WAXVM_ASSETS"

// A Dir is the absolute path of a directory of assets.
type Dir string

// Find returns the named directory, or $WAXVM_ASSETS if named is empty. If both are empty, it returns
// the directory that is packaged with this executable, or else the one in the user's cache.
func Find(named string) (Dir, error) {
	named = cmp.Or(named, os.Getenv("WAXVM_ASSETS"))
	if named != "" {
		path, err := filepath.Abs(named)
		return Dir(path), err
	}
	var places []string
	if self, err := os.Executable(); err == nil {
		places = packagedWith(self)
	}
	if cached, err := Cached(); err == nil {
		places = append(places, string(cached))
	}
	for _, place := range places {
		if _, err := os.Stat(filepath.Join(place, Kernel)); err == nil {
			return Find(place)
		}
	}
	return "", fmt.Errorf("no guest kernel in %s; %s", strings.Join(places, " or "), setupHint)
}

// packagedWith returns the directories in which an executable's own assets may be. It skips any
// whose parent is world-writable and sticky, like /tmp, because any user could have put assets there.
func packagedWith(executable string) (places []string) {
	for _, place := range []struct{ up, down string }{{"..", "assets"}, {"../..", "lib/waxvm"}} {
		dir := filepath.Join(executable, place.up)
		const shared = fs.ModeSticky | 0o002
		if info, err := os.Stat(dir); err == nil && info.Mode()&shared != shared {
			places = append(places, filepath.Join(dir, place.down))
		}
	}
	return places
}

// Cached returns the directory in the user's cache, which `waxvm setup` and `make build` fill.
func Cached() (Dir, error) {
	if cache := os.Getenv("WAXVM_CACHE"); cache != "" {
		return Find(filepath.Join(cache, "assets"))
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; name a directory for waxvm's cache in WAXVM_CACHE", err)
	}
	return Find(filepath.Join(cache, "waxvm/assets"))
}

// Path returns the path of an asset.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Check is like [Dir.Validate], but its error also says how to get the assets.
func (d Dir) Check(name string) error {
	if err := d.Validate(name); err != nil {
		return fmt.Errorf("%w; %s", err, setupHint)
	}
	return nil
}

// Validate returns an error if an asset is missing, truncated, or the wrong kind of file.
func (d Dir) Validate(name string) error {
	check := checkDisk
	switch name {
	case Kernel:
		check = checkKernel
	case Vsock:
		check = checkProgram
	case Label:
		check = checkLabel
	}
	return check(d.Path(name))
}

// inspect opens a file and calls check on it. An error from check is a predicate, such as "is truncated",
// and inspect puts "the WHAT PATH" before it.
func inspect(what, path string, check func(file *os.File, info fs.FileInfo) error) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the %s %s is missing", what, path)
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("the %s %s is not a file", what, path)
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("the %s can't be read: %w", what, err)
	}
	defer file.Close()
	if err := check(file, info); err != nil {
		return fmt.Errorf("the %s %s %w", what, path, err)
	}
	return nil
}

func checkProgram(path string) error {
	return inspect("program", path, func(_ *os.File, info fs.FileInfo) error {
		if info.Mode()&0o111 == 0 {
			return errors.New("is not executable")
		}
		return nil
	})
}

// checkDisk returns an error unless path holds an ext4 file system of its full length.
func checkDisk(path string) error {
	return inspect("image", path, func(file *os.File, info fs.FileInfo) error {
		const blocksAt, blockShiftAt, magicAt = 0x04, 0x18, 0x38 // offsets in the superblock
		le := binary.LittleEndian
		super := make([]byte, 1024)
		if _, err := file.ReadAt(super, 1024); err != nil || le.Uint16(super[magicAt:]) != 0xef53 {
			return errors.New("is not an ext4 disk")
		}
		if size := int64(le.Uint32(super[blocksAt:])) << (10 + le.Uint32(super[blockShiftAt:])%8); info.Size() < size {
			return fmt.Errorf("is truncated: it has %d of its %d bytes", info.Size(), size)
		}
		return nil
	})
}
