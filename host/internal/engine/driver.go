//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/host/internal/vmm/firecracker"
	"github.com/waxvm/waxvm/host/internal/vmm/qemu"
	"github.com/waxvm/waxvm/proto/errkind"
)

// The values of Config.Jail.
const (
	jailRequired = "required"
	jailOff      = "off"
)

// A choice is the best way to run guests that works here. What a setting forces gets no fallback.
type choice struct {
	vmm.Info
	firecracker firecracker.Install
	jailer      string
	checks      []Check // how it came about; it stands unless one failed
	err         error   // of the first that did
}

// chooseDriver makes the choice, and logs the ways in which it falls short.
func chooseDriver(config Config, dir assets.Dir, arch string) (vmm.Driver, vmm.Info, error) {
	c := choose(context.Background(), config, func() error { return vmm.CheckKVM(arch) })
	if c.err != nil {
		return nil, c.Info, c.err
	}
	var driver vmm.Driver = firecracker.Driver{Install: c.firecracker, Jailer: c.jailer, Choice: c.Info}
	if c.VMM == qemu.Name {
		system := qemu.For(arch)
		binary, err := findQEMU(config, system)
		if err = cmp.Or(err, dir.Check(assets.Vsock)); err != nil {
			return nil, c.Info, err
		}
		driver = qemu.Driver{System: system, Binary: binary, Device: dir.Path(assets.Vsock), Choice: c.Info}
	}
	for _, check := range c.checks {
		if check.Status == Warning {
			config.Logger.Warn(check.Detail)
		}
	}
	return driver, c.Info, nil
}

// monitorOf goes by the VM's own VMM, which for an adopted one need not be the driver's.
func monitorOf(vm *vmm.VM) vmm.Monitor {
	if vm.VMM == firecracker.Name {
		return firecracker.Monitor(vm)
	}
	return qemu.Monitor(vm)
}

func findQEMU(config Config, system qemu.System) (string, error) {
	return system.Find(cmp.Or(config.QEMU, os.Getenv("WAXVM_QEMU")))
}

func choose(ctx context.Context, config Config, checkKVM func() error) choice {
	c := choice{Info: vmm.Info{VMM: qemu.Name}}
	name := c.setting("vmm", "VMM", config.VMM, "WAXVM_VMM", firecracker.Name, qemu.Name)
	accel := c.setting("kvm", "accelerator", config.Accel, "WAXVM_ACCEL", vmm.KVM, vmm.TCG)
	jail := c.setting("jail", "jail setting", config.Jail, "WAXVM_JAIL", jailRequired, jailOff)
	if c.err != nil {
		return c
	}
	c.chooseAccel(accel, checkKVM)
	c.chooseVMM(ctx, name, cmp.Or(config.Firecracker, os.Getenv("WAXVM_FIRECRACKER")))
	c.chooseJail(ctx, jail)
	return c
}

func (c *choice) note(check string, status Status, detail string) {
	c.checks = append(c.checks, Check{check, status, detail})
}

func (c *choice) fail(check string, err error) {
	c.note(check, Failed, err.Error())
	c.err = cmp.Or(c.err, err)
}

// setting returns a field of Config, or else its variable. That must be empty or one of the values.
func (c *choice) setting(check, what, field, variable string, values ...string) string {
	value := cmp.Or(field, os.Getenv(variable))
	if value != "" && !slices.Contains(values, value) {
		c.fail(check, errkind.Invalid.Errorf(
			"unknown %s %q: set %s to %s, or unset it", what, value, variable, strings.Join(values, " or ")))
	}
	return value
}

func (c *choice) chooseAccel(forced string, checkKVM func() error) {
	if forced == vmm.TCG {
		c.Accel, c.VMMReason = vmm.TCG, "emulation was asked for"
		c.note("kvm", Skipped, c.VMMReason)
		return
	}
	switch unusable := checkKVM(); {
	case unusable == nil:
		c.Accel, c.VMMReason = vmm.KVM, "KVM is usable"
		c.note("kvm", Passed, c.VMMReason)
	case forced == vmm.KVM:
		c.VMMReason = unusable.Error()
		c.fail("kvm", fmt.Errorf("KVM was asked for, but %w", unusable))
	default:
		c.Accel, c.VMMReason = vmm.TCG, unusable.Error()
		c.note("kvm", Warning, "guests are emulated, which is slow: "+c.VMMReason)
	}
}

func (c *choice) chooseVMM(ctx context.Context, forced, binary string) {
	if forced != firecracker.Name && c.Accel != vmm.KVM {
		c.note("vmm", Passed, "qemu, since Firecracker needs KVM")
		return
	}
	if forced == qemu.Name {
		c.VMMReason += " and QEMU was asked for"
		c.note("vmm", Passed, "qemu, as was asked for")
		return
	}
	install, err := firecracker.Find(ctx, binary)
	if err == nil && c.Accel != vmm.KVM {
		err = fmt.Errorf("WAXVM_VMM is firecracker, which needs KVM, but %s", c.VMMReason)
	}
	switch {
	case err == nil:
		c.VMM, c.firecracker = firecracker.Name, install
		c.VMMReason += " and Firecracker " + install.Version + " is installed"
		c.note("vmm", Passed, install.Binary+", version "+install.Version)
	case forced != "" || binary != "":
		c.VMM = firecracker.Name
		c.fail("vmm", err)
	case errors.Is(err, exec.ErrNotFound):
		c.VMMReason += " but Firecracker is not installed"
		c.note("vmm", Passed, "qemu, since "+err.Error())
	default:
		c.VMMReason += " but " + err.Error()
		c.note("vmm", Warning, "guests run in QEMU: "+err.Error())
	}
}

func (c *choice) chooseJail(ctx context.Context, setting string) {
	var lack error
	switch {
	case setting == jailOff:
		lack = errors.New("the jail was turned off")
	case c.firecracker.Binary == "":
		lack = errors.New("only Firecracker has a jail, and it is not in use")
	default:
		if jailer, err := c.firecracker.FindJailer(ctx); err != nil {
			lack = err
		} else {
			c.jailer, c.Jailed, c.JailReason = jailer, true, "waxvm runs as root and the jailer is installed"
			c.note("jail", Passed, jailer)
			return
		}
	}
	switch c.JailReason = lack.Error(); {
	case setting == jailRequired && c.VMM == qemu.Name:
		c.fail("jail", fmt.Errorf("WAXVM_JAIL is required, but only Firecracker has a jail, and guests would run in QEMU because %s", c.VMMReason))
	case setting == jailRequired:
		c.fail("jail", fmt.Errorf("WAXVM_JAIL is required, but %w", lack))
	case setting == "" && c.firecracker.Binary != "" && os.Geteuid() == 0:
		c.note("jail", Warning, "Firecracker runs as root without a jail: "+c.JailReason)
	default:
		c.note("jail", Skipped, c.JailReason)
	}
}
