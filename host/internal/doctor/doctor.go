//go:build linux

// Package doctor checks whether guests can run on this machine, for `waxvm doctor`.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/drivers"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/host/internal/vmm/qemu"
)

// A Diagnosis says whether guests can run here, and how. Its JSON is what `waxvm doctor --json` prints.
type Diagnosis struct {
	OK       bool            `json:"ok"`
	vmm.Info                 // what Open would choose; empty if the settings allow nothing
	Checks   []drivers.Check `json:"checks"`
}

// Diagnose checks everything that opening a host and booting a guest need, with the settings in the environment.
// It continues past any failure, and changes nothing.
func Diagnose(ctx context.Context) Diagnosis {
	settings, arch := drivers.Settings{}.WithEnv(), assets.GuestArch("")
	c := drivers.Choose(ctx, settings, arch)
	d := Diagnosis{OK: c.Err == nil, Checks: c.Checks}
	if d.OK {
		d.Info = c.Info
	}
	needed := []string{assets.Kernel, assets.Boot, assets.Base}
	if c.VMM == qemu.Name {
		d.checkQEMU(ctx, settings.QEMU, qemu.For(arch))
		needed = append(needed, assets.Vsock)
	}
	mke2fs, err := state.FindMke2fs()
	d.record("mke2fs", mke2fs, err)
	d.checkAssets(needed)
	d.checkState()
	d.checkMachine(machineFiles{os.DirFS("/")}, arch)
	return d
}

func (d *Diagnosis) add(name string, status drivers.Status, detail string) {
	d.Checks = append(d.Checks, drivers.Check{Name: name, Status: status, Detail: detail})
	d.OK = d.OK && status != drivers.Failed
}

// record adds a check that passed with what it found, or that failed with err.
func (d *Diagnosis) record(name, found string, err error) {
	if err != nil {
		d.add(name, drivers.Failed, err.Error())
	} else {
		d.add(name, drivers.Passed, found)
	}
}

func (d *Diagnosis) checkQEMU(ctx context.Context, named string, system qemu.System) {
	var version string
	binary, err := system.Find(named)
	if err == nil {
		version, err = system.Version(ctx, binary)
	}
	d.record("qemu", binary+", version "+version, err)
	if err != nil {
		d.add("firmware", drivers.Skipped, "it comes with QEMU")
		return
	}
	firmware, err := system.Firmware(ctx, binary)
	d.record("firmware", cmp.Or(firmware, "none is needed"), err)
}

func (d *Diagnosis) checkAssets(names []string) {
	dir, err := assets.Find("")
	for _, name := range names {
		if err != nil && name != assets.Kernel {
			d.add(name, drivers.Skipped, "it is looked for beside the kernel")
			continue
		}
		d.record(name, dir.Path(name), cmp.Or(err, dir.Check(name)))
	}
	if stale := dir.CheckVersion(); err == nil && stale != nil {
		d.add(assets.Label, drivers.Warning, stale.Error())
	}
}

func (d *Diagnosis) checkState() {
	const enough = 1 << 30
	var free int64
	dir, err := state.Locate("")
	if err == nil {
		free, err = state.CheckWritable(dir)
	}
	found := fmt.Sprintf("%s, with %.1f GiB free", dir, float64(free)/(1<<30))
	if err == nil && free < enough {
		d.add("state", drivers.Warning, found+"; guests' disks grow here, so free some space or name another directory in WAXVM_DIR")
		return
	}
	d.record("state", found, err)
}
