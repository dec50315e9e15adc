//go:build linux

package disks

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
)

// volumeTemplate is an empty volume, in the boot image.
const volumeTemplate = "/volume.gz"

// A CopyFunc copies some entries of one directory to another, exactly.
type CopyFunc func(from, to string, names ...string) error

var errNoRoom = errors.New("the disk has no room for the second copy of its files that turning them on takes; " +
	"grow it to twice their size and 512M more with `waxvm update --disk`, and put the session to sleep")

// Convert moves the tenant's files into a new volume. The volume is staged as a move is, and one rename commits to it.
// If Convert fails and HasVolume is false, nothing has changed. MountSession must have succeeded, and Stage must come later.
func Convert(copyEntries CopyFunc) error {
	var disk unix.Statfs_t
	const smallest = (256 + 32) << 20 / blockSize // btrfs can't grow to under 256 MiB
	if unix.Statfs(sessionDir, &disk) == nil && disk.Bavail < max(disk.Blocks-disk.Bfree, smallest+disk.Blocks/64) {
		return errNoRoom
	}
	const staged = sessionDir + movesDir + "/volume"
	err := stageVolume(staged, copyEntries)
	if err == nil {
		err = os.Rename(staged, volumeFile)
	}
	if err != nil {
		return errors.Join(err, unmountVolume(), settleMoves(context.Background(), sessionDir, ""))
	}
	return finishConversion()
}

func stageVolume(file string, copyEntries CopyFunc) error {
	if err := cmp.Or(os.MkdirAll(sessionDir+movesDir, 0o755), writeTemplate(file)); err != nil {
		return err
	}
	if err := mountVolume(file); err != nil {
		return err
	}
	err := cmp.Or(growVolume(file), btrfs.Create(liveDir), os.Mkdir(snapshotsDir, 0o700))
	if err == nil {
		err = copyEntries(sessionDir, liveDir, "upper", "work")
	}
	if err == nil && exists(sessionDir+"/containers") {
		err = copyEntries(sessionDir, volumeDir, "containers")
	}
	if err != nil {
		return fmt.Errorf("its files could not be copied (%w); remove that file or grow the disk, and put the session to sleep", err)
	}
	return cmp.Or(forgetUpper(liveDir), syncFS(volumeDir))
}

// writeTemplate writes an empty volume to a new file, with holes in place of its zeros.
func writeTemplate(path string) error {
	packed, err := os.ReadFile(volumeTemplate)
	if err != nil {
		return err
	}
	template, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	block, zeros := make([]byte, blockSize), make([]byte, blockSize)
	for offset := int64(0); ; offset += blockSize {
		if _, err = io.ReadFull(template, block); errors.Is(err, io.EOF) {
			return file.Truncate(offset)
		}
		if err == nil && !bytes.Equal(block, zeros) {
			_, err = file.WriteAt(block, offset)
		}
		if err != nil {
			return err
		}
	}
}

// finishConversion deletes the files that the volume has replaced, if any are left, and gives the volume their room.
// It leaves an empty file named upper, so that an init that knows no volumes fails, and doesn't boot an empty session.
func finishConversion() error {
	for _, name := range []string{movesDir, "/containers", "/work", "/upper"} {
		if info, err := os.Lstat(sessionDir + name); err == nil && info.IsDir() {
			if err := cmp.Or(syncFS(sessionDir), removeTree(context.Background(), sessionDir+name), syncFS(sessionDir)); err != nil {
				return err
			}
		}
	}
	_ = unix.Mknod(sessionDir+"/upper", unix.S_IFREG, 0) // the file usually exists already
	if err := growVolume(volumeFile); err != nil {
		slog.Warn("can't grow the session's volume", "error", err)
	}
	return nil
}

// forgetUpper lets an overlay mount a copy of a layer. The layer's index remembers which directory the original was.
func forgetUpper(layer string) error {
	err := unix.Removexattr(layer+"/work/index", "trusted.overlay.upper")
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
