//go:build linux

// Package setup puts the assets in the user's cache, from a tarball or from waxvm's source.
package setup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/durable"
)

// assetNames lists the files in a directory of assets.
var assetNames = []string{assets.Label, assets.Kernel, assets.Boot, assets.Base, assets.Vsock}

// replace calls fill to put new assets in a draft directory, checks them, and atomically swaps the draft with dst.
// After any failure or kill, dst holds either the old assets or the new. Fill may use the draft's parent for scratch files.
func replace(dst assets.Dir, fill func(draft assets.Dir) error) error {
	if err := checkOnlyAssets(dst); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(string(dst)), 0o755); err != nil {
		return err
	}
	lock, err := os.OpenFile(string(dst)+".lock", os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another setup is filling %s; let it finish", dst)
	} else if err != nil {
		return &fs.PathError{Op: "lock", Path: lock.Name(), Err: err}
	}

	work := string(dst) + ".waxvm-draft"
	if err := os.RemoveAll(work); err != nil { // left by a setup that was killed
		return err
	}
	defer os.RemoveAll(work)
	draft := assets.Dir(filepath.Join(work, "assets"))
	if err := os.MkdirAll(string(draft), 0o755); err != nil {
		return err
	}
	if err := fill(draft); err != nil {
		return err
	}
	if err := checkAndSync(draft); err != nil {
		return err
	}
	return swap(string(draft), string(dst))
}

// checkOnlyAssets returns an error if dst holds anything but assets, since replacing dst would delete that.
func checkOnlyAssets(dst assets.Dir) error {
	entries, err := os.ReadDir(string(dst))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() || !slices.Contains(assetNames, pidSuffix.ReplaceAllString(entry.Name(), "")) {
			return fmt.Errorf("%s holds %q, which is none of waxvm's; move that away, or name another directory in WAXVM_CACHE", dst, entry.Name())
		}
	}
	return err
}

// pidSuffix matches the end of the temporary name that `make build` gives an asset. A killed build leaves such files.
var pidSuffix = regexp.MustCompile(`\.\d+$`)

// checkAndSync validates the assets and flushes them to disk.
func checkAndSync(draft assets.Dir) error {
	for _, name := range assetNames {
		if err := draft.Validate(name); err != nil {
			return err
		}
		if err := durable.Sync(draft.Path(name)); err != nil {
			return err
		}
	}
	return durable.Sync(string(draft))
}

func swap(draft, dst string) error {
	err := unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, dst, unix.RENAME_EXCHANGE)
	if err != nil {
		// The exchange fails if dst does not exist yet, and then a plain rename works.
		if os.Rename(draft, dst) != nil {
			return fmt.Errorf("can't replace %s in one step (%w); remove it first", dst, err)
		}
	}
	return durable.Sync(filepath.Dir(dst))
}
