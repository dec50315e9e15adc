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

var cure = "run " + setupCommand() + ", or name the directory of assets in WAXVM_ASSETS"

// A Dir is the absolute path of a directory of assets.
type Dir string

// Find returns the directory that is named, by the caller or in WAXVM_ASSETS. Without either, it returns
// the one packaged with this executable, or else the one in the user's cache.
func Find(named string) (Dir, error) {
	if named = cmp.Or(named, os.Getenv("WAXVM_ASSETS")); named != "" {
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
	return "", fmt.Errorf("no guest kernel in %s; %s", strings.Join(places, " or "), cure)
}

// packagedWith returns where an executable's own assets may be. It leaves out
// what lies directly in a directory like /tmp, where any user could have put it.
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

// Check returns an asset's Fault with its cure.
func (d Dir) Check(name string) error {
	if err := d.Fault(name); err != nil {
		return fmt.Errorf("%w; %s", err, cure)
	}
	return nil
}

// Fault returns an error if an asset is missing, cut short, or not the kind of file that it should be.
func (d Dir) Fault(name string) error {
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

// inspect opens a file for check, and words its error.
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
		const blocksAt, blockShiftAt, magicAt = 0x04, 0x18, 0x38
		super, le := make([]byte, 1024), binary.LittleEndian
		if _, err := file.ReadAt(super, 1024); err != nil || le.Uint16(super[magicAt:]) != 0xef53 {
			return errors.New("is not an ext4 disk")
		}
		if size := int64(le.Uint32(super[blocksAt:])) << (10 + le.Uint32(super[blockShiftAt:])%8); info.Size() < size {
			return fmt.Errorf("is truncated: it has %d of its %d bytes", info.Size(), size)
		}
		return nil
	})
}
