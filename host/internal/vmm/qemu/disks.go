//go:build linux

package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// diskDevice returns the ID of the device of a machine's ith disk.
func diskDevice(i int) string { return fmt.Sprint("blk", i) }

// driveOptions describes a disk for the command line.
func driveOptions(disk vmm.Disk, shared bool) string {
	access := "readonly=on"
	if disk.Writable {
		// With auto-read-only, a save opens the disk again by its path, which a rename may have changed.
		access = "cache=writeback,werror=report,auto-read-only=off"
	}
	if disk.Path == "" {
		return fmt.Sprintf("%s,driver=null-co,read-zeroes=on,size=%d", access, vmm.PlaceholderSize)
	}
	return access + ",format=raw,file.locking=" + locking(shared) + ",file=" + strings.ReplaceAll(disk.Path, ",", ",,")
}

// locking returns the setting for QEMU's own locks on a disk. On NFS, they would conflict with the host's.
func locking(shared bool) string {
	if shared {
		return "off"
	}
	return "auto"
}

func (m monitor) Assign(ctx context.Context, machine vmm.Machine) error {
	return m.AssignWith(ctx, machine, overhead(m.Accel), func() error {
		q, err := dialQMP(ctx, m.Path(qmpName))
		if err != nil {
			return err
		}
		defer q.close()
		for i, disk := range machine.Disks {
			if disk.Path == "" {
				continue
			}
			if err := q.replaceDisk(i, disk, machine.Shared); err != nil {
				return err
			}
		}
		return nil
	})
}

// replaceDisk opens a disk, and puts it behind the ith device. The device keeps its cache mode and its handling of errors.
func (q *qmp) replaceDisk(i int, disk vmm.Disk, shared bool) error {
	node := fmt.Sprint("assigned", i)
	open, err := json.Marshal(map[string]any{
		"node-name": node, "driver": "raw", "read-only": !disk.Writable,
		"file": map[string]string{"driver": "file", "filename": disk.Path, "locking": locking(shared)},
	})
	if err != nil {
		return err
	}
	if err := q.do("blockdev-add", string(open)); err != nil {
		return err
	}
	return q.do("qom-set", fmt.Sprintf(`{"path":"/machine/peripheral/%s","property":"drive","value":%q}`, diskDevice(i), node))
}
