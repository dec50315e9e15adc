//go:build linux

package qemu

import "slices"

// A System is the QEMU for one kind of CPU.
type System struct {
	program  string // its usual name
	debian   string // the package that has it
	machine  string // the type that we ask of it
	firmware string // empty if QEMU itself starts the kernel
	board    func(emulated bool) board
}

// A board is the part of a machine that depends on its kind of CPU.
type board struct {
	options    string // of the machine type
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

// emulatedArgs are for a kernel whose CPUs are emulated.
var emulatedArgs = []string{
	"norandmaps", // code is translated again for each address, which makes every exec about eight times slower
}

// emulatedPCArgs are for one whose CPUs are emulated x86-64 ones.
var emulatedPCArgs = []string{
	"no_timer_check", "tsc=reliable", // these checks are races that a busy host can lose
	"lpj=10000000",  // so is the timing of each further CPU's delay loop, on which no emulated device depends
	"noreplace-smp", // a lone CPU's locks are free, and patching them out is not
}

// pcBoard is a PC rather than a microvm, because only that can unplug the vsock device,
// which it must do to save its memory. With qboot as its firmware it starts almost as fast.
func pcBoard(emulated bool) board {
	b := board{
		options: "usb=off,smm=off,vmport=off,i8042=off", cpu: "host", console: "ttyS0",
		// ACPI routes interrupts with a slow loop for each device, so the kernel uses the firmware's table instead.
		kernelArgs: []string{"reboot=t", "pci=lastbus=0", "acpi=noirq"},
	}
	if emulated {
		b.cpu = "max,erms=off,la57=off,svm=off" // emulated, "fast" string instructions copy a byte at a time
		b.kernelArgs = slices.Concat(b.kernelArgs, emulatedPCArgs, emulatedArgs, clockArgs())
	}
	return b
}

// virtBoard has the newest interrupt controller that the host allows, since the oldest serves only eight CPUs.
// Its root bus can unplug nothing, so the vsock device gets a port.
func virtBoard(emulated bool) board {
	b := board{
		options: "gic-version=max,acpi=off", cpu: "host", console: "ttyAMA0",
		devices: []string{"-device", "pcie-root-port,id=" + vsockBus},
	}
	if emulated {
		b.cpu = "max,pauth=off,sve=off" // emulated, these slow every function call and every copy
		b.kernelArgs = emulatedArgs
	}
	return b
}
