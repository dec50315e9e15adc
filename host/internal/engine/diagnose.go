//go:build linux

package engine

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/host/internal/vmm/qemu"
)

// A Diagnosis says whether guests can run here, and how. Its JSON is what `waxvm doctor --json` prints.
type Diagnosis struct {
	OK       bool    `json:"ok"`
	vmm.Info         // what Open would choose; empty if the settings allow nothing
	Checks   []Check `json:"checks"`
}

// A Check is one thing that guests need.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"` // what was found, or what is wrong and the cure
}

// Status is how a Check went.
type Status string

// The statuses of a check.
const (
	Passed  Status = "ok"
	Warning Status = "warning" // guests run, but not as well as they might
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Diagnose checks all that Open and a boot need, going on past any failure. It changes nothing.
func Diagnose(ctx context.Context, config Config) Diagnosis {
	arch := assets.GuestArch(config.Assets)
	c := choose(ctx, config, func() error { return vmm.CheckKVM(arch) })
	d := Diagnosis{OK: c.err == nil, Checks: c.checks}
	if d.OK {
		d.Info = c.Info
	}
	needed := []string{assets.Kernel, assets.Boot, assets.Base}
	if c.VMM == qemu.Name {
		d.checkQEMU(ctx, config, qemu.For(arch))
		needed = append(needed, assets.Vsock)
	}
	mke2fs, err := state.FindMke2fs()
	d.record("mke2fs", mke2fs, err)
	d.checkAssets(config, needed)
	d.checkState(config)
	d.checkMachine(machineFiles{os.DirFS("/")}, arch)
	return d
}

func (d *Diagnosis) add(name string, status Status, detail string) {
	d.Checks = append(d.Checks, Check{name, status, detail})
	d.OK = d.OK && status != Failed
}

// record adds a check that found something, unless it failed.
func (d *Diagnosis) record(name, found string, err error) {
	if err != nil {
		d.add(name, Failed, err.Error())
	} else {
		d.add(name, Passed, found)
	}
}

func (d *Diagnosis) checkQEMU(ctx context.Context, config Config, system qemu.System) {
	var version string
	binary, err := findQEMU(config, system)
	if err == nil {
		version, err = system.Version(ctx, binary)
	}
	d.record("qemu", binary+", version "+version, err)
	if err != nil {
		d.add("firmware", Skipped, "it comes with QEMU")
		return
	}
	firmware, err := system.Firmware(ctx, binary)
	d.record("firmware", cmp.Or(firmware, "none is needed"), err)
}

func (d *Diagnosis) checkAssets(config Config, names []string) {
	dir, err := assets.Find(config.Assets)
	for _, name := range names {
		if err != nil && name != assets.Kernel {
			d.add(name, Skipped, "it is looked for beside the kernel")
			continue
		}
		d.record(name, dir.Path(name), cmp.Or(err, dir.Check(name)))
	}
	if stale := dir.CheckVersion(); err == nil && stale != nil {
		d.add(assets.Label, Warning, stale.Error())
	}
}

func (d *Diagnosis) checkState(config Config) {
	const enough = 1 << 30
	var free int64
	dir, err := state.Locate(config.Dir)
	if err == nil {
		free, err = state.Room(dir)
	}
	found := fmt.Sprintf("%s, with %.1f GiB free", dir, float64(free)/(1<<30))
	if err == nil && free < enough {
		d.add("state", Warning, found+"; guests' disks grow here, so make room or name another directory in WAXVM_DIR")
		return
	}
	d.record("state", found, err)
}
