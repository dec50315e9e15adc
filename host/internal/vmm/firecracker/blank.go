//go:build linux

package firecracker

import (
	"context"
	"net/http"
	"os"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// makePlaceholder creates the sparse file that stands in for one of a blank VM's disks.
// A restored guest knows the size already, so its file can stay empty.
func makePlaceholder(path string, m vmm.Machine) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil || m.Saved != nil {
		return err
	}
	return os.Truncate(path, vmm.PlaceholderSize)
}

func (m monitor) Assign(ctx context.Context, machine vmm.Machine) error {
	if m.Jailed {
		defer reclaimDisks(machine)
	}
	return m.AssignWith(ctx, machine, overhead, func() error {
		api, err := dial(ctx, m.Path(apiSocketName), m.Done())
		if err != nil {
			return err
		}
		defer api.Close()
		for i, disk := range machine.Disks {
			if disk.Path == "" {
				continue
			}
			// The drive keeps its path, since saved memory refers to it by that.
			name := diskName(i)
			if err := m.replaceFile(name, disk); err != nil {
				return err
			}
			if err := api.send(ctx, http.MethodPatch, "/drives/"+name, drivePatch{ID: name, Path: name}); err != nil {
				return err
			}
		}
		return nil
	})
}

// replaceFile makes a name in Firecracker's working directory lead to a disk.
func (m monitor) replaceFile(name string, disk vmm.Disk) error {
	if m.Jailed {
		return mountInJail(m.PID(), m.jailRoot(), name, disk)
	}
	if err := os.Remove(m.Path(name)); err != nil {
		return err
	}
	return os.Symlink(disk.Path, m.Path(name))
}
