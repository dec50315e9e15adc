//go:build linux

package qemu

import "slices"

// A System describes the QEMU that runs guests of one architecture.
type System struct {
	program  string // the usual name of the executable
	debian   string // the Debian package that provides it
	machine  string // the machine type
	firmware string // empty if QEMU itself starts the kernel
	board    func(emulated bool) board
}

// A board is the part of a machine's configuration that depends on its architecture.
type board struct {
	options    string // for the machine type
	cpu        string
	console    string
	kernelArgs []string
	devices    []string // arguments for QEMU
}

// For returns the System that runs guests of an architecture, named as in GOARCH.
func For(arch string) System {
	if arch == "arm64" {
		return System{"qemu-system-aarch64", "qemu-system-arm", "virt", "", virtBoard}
	}
	return System{"qemu-system-x86_64", "qemu-system-x86", "pc", "qboot.rom", pcBoard}
}

// emulatedArgs are kernel arguments for any emulated CPU.
var emulatedArgs = []string{
	"norandmaps", // QEMU translates code again at each new address, so random addresses make exec about eight times slower
}

// emulatedPCArgs are kernel arguments for emulated x86-64 CPUs.
var emulatedPCArgs = []string{
	"no_timer_check", "tsc=reliable", // the kernel's checks of its timers can fail on a busy host
	"lpj=10000000",  // so can its calibration of delay loops, which no emulated device needs
	"noreplace-smp", // patching out a single CPU's locks takes longer than it saves
}

// pcBoard configures a PC. QEMU's microvm machine can't unplug the vsock device, which saving memory requires.
// With qboot as its firmware, a PC starts almost as fast.
func pcBoard(emulated bool) board {
	b := board{
		options: "usb=off,smm=off,vmport=off,i8042=off", cpu: "host", console: "ttyS0",
		// ACPI routes interrupts with a slow loop for each device, so the kernel uses the firmware's table instead.
		kernelArgs: []string{"reboot=t", "pci=lastbus=0", "acpi=noirq"},
	}
	if emulated {
		b.cpu = "max,erms=off,la57=off,svm=off" // QEMU emulates "fast" string instructions a byte at a time
		b.kernelArgs = slices.Concat(b.kernelArgs, emulatedPCArgs, emulatedArgs, clockArgs())
	}
	return b
}

// virtBoard configures an arm64 machine. It has the newest interrupt controller that the host allows, because the
// oldest serves only eight CPUs. The root bus can't unplug a device, so the vsock device gets a port of its own.
func virtBoard(emulated bool) board {
	b := board{
		options: "gic-version=max,acpi=off", cpu: "host", console: "ttyAMA0",
		devices: []string{"-device", "pcie-root-port,id=" + vsockBus},
	}
	if emulated {
		b.cpu = "max,pauth=off,sve=off" // when emulated, these features slow every function call and every copy
		b.kernelArgs = emulatedArgs
	}
	return b
}
