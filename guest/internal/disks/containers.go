//go:build linux

package disks

import (
	"log/slog"
	"os"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// MakeContainerDirs creates the directories that the tenant sees as the wire.ContainerDirs. A failure is only logged,
// since a session with a full disk must still boot. MountSession must have succeeded.
func MakeContainerDirs() {
	for _, dir := range wire.ContainerDirs {
		if err := os.MkdirAll(filesDir()+wire.StoredContainerDir(dir), 0o711); err != nil {
			slog.Warn("containers can't use the overlay driver until the next boot", "directory", dir, "error", err)
		}
	}
}
