//go:build linux

package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/host/internal/vmm/firecracker"
	"github.com/waxvm/waxvm/host/internal/vmm/qemu"
	"github.com/waxvm/waxvm/proto/errkind"
)

// The values of Settings.Jail.
const (
	jailRequired = "required"
	jailOff      = "off"
)

// A Choice is the best way to run guests that works on this machine. A setting that forces one way gets no fallback.
type Choice struct {
	vmm.Info
	Checks []Check // the findings that led to the choice
	Err    error   // why the first failed check failed; if set, the choice can't be used

	firecracker firecracker.Install
	jailer      string
}

// A Check is a finding about one thing that guests need.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"` // what was found, or what is wrong and how to fix it
}

// Status is the outcome of a Check.
type Status string

// The statuses of a check.
const (
	Passed  Status = "ok"
	Warning Status = "warning" // guests run, but not as well as they might
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Choose picks the VMM, the accelerator and the jail for guests of an architecture. It changes nothing.
func Choose(ctx context.Context, settings Settings, arch string) Choice {
	return choose(ctx, settings, func() error { return vmm.CheckKVM(arch) })
}

func choose(ctx context.Context, settings Settings, checkKVM func() error) Choice {
	c := Choice{Info: vmm.Info{VMM: qemu.Name}}
	name := c.setting("vmm", "VMM", settings.VMM, "WAXVM_VMM", firecracker.Name, qemu.Name)
	accel := c.setting("kvm", "accelerator", settings.Accel, "WAXVM_ACCEL", vmm.KVM, vmm.TCG)
	jail := c.setting("jail", "jail setting", settings.Jail, "WAXVM_JAIL", jailRequired, jailOff)
	if c.Err != nil {
		return c
	}
	c.chooseAccel(accel, checkKVM)
	c.chooseVMM(ctx, name, settings.Firecracker)
	c.chooseJail(ctx, jail)
	return c
}

func (c *Choice) note(check string, status Status, detail string) {
	c.Checks = append(c.Checks, Check{check, status, detail})
}

func (c *Choice) fail(check string, err error) {
	c.note(check, Failed, err.Error())
	c.Err = cmp.Or(c.Err, err)
}

// setting returns a value, and fails the check unless the value is empty or one of those allowed.
func (c *Choice) setting(check, what, value, variable string, values ...string) string {
	if value != "" && !slices.Contains(values, value) {
		c.fail(check, errkind.Invalid.Errorf(
			"unknown %s %q: set %s to %s, or unset it", what, value, variable, strings.Join(values, " or ")))
	}
	return value
}

func (c *Choice) chooseAccel(forced string, checkKVM func() error) {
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

func (c *Choice) chooseVMM(ctx context.Context, forced, binary string) {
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

func (c *Choice) chooseJail(ctx context.Context, setting string) {
	var missing error
	switch {
	case setting == jailOff:
		missing = errors.New("the jail was turned off")
	case c.firecracker.Binary == "":
		missing = errors.New("only Firecracker has a jail, and it is not in use")
	default:
		if jailer, err := c.firecracker.FindJailer(ctx); err != nil {
			missing = err
		} else {
			c.jailer, c.Jailed, c.JailReason = jailer, true, "waxvm runs as root and the jailer is installed"
			c.note("jail", Passed, jailer)
			return
		}
	}
	c.JailReason = missing.Error()
	switch {
	case setting == jailRequired && c.VMM == qemu.Name:
		c.fail("jail", fmt.Errorf("WAXVM_JAIL is required, but only Firecracker has a jail, and guests would run in QEMU because %s", c.VMMReason))
	case setting == jailRequired:
		c.fail("jail", fmt.Errorf("WAXVM_JAIL is required, but %w", missing))
	case setting == "" && c.firecracker.Binary != "" && os.Geteuid() == 0:
		c.note("jail", Warning, "Firecracker runs as root without a jail: "+c.JailReason)
	default:
		c.note("jail", Skipped, c.JailReason)
	}
}
