//go:build linux

package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// qemuMemoryFD is the descriptor of the file that holds a QEMU guest's memory.
const qemuMemoryFD = 5

// qemu is the Template of a VM that QEMU runs.
type qemu struct {
	args   []string // the session's command line
	memory int64
	device string // the path of waxvm-vsock
}

func captureQEMU(source Source) (Template, error) {
	cmdline, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", source.VM.PID))
	if err != nil {
		return nil, err
	}
	if bytes.Contains(cmdline, []byte("\x00-incoming\x00")) {
		return nil, errors.New(`the VM was restored, so it can't be copied; open its host with Blanks: "off"`)
	}
	memory, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", source.VM.PID, qemuMemoryFD))
	if err != nil {
		return nil, err
	}
	return qemu{
		args:   strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00"),
		memory: memory.Size(),
		device: filepath.Join(source.Assets, "waxvm-vsock"),
	}, nil
}

// Start passes QEMU and waxvm-vsock the same descriptors as the product's driver does.
func (q qemu) Start(ctx context.Context, dir string, guest Guest, console *os.File) (*VM, error) {
	args, err := q.argsFor(guest)
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(dir, "vsock.sock")
	hostSide, err := listen(socket)
	if err != nil {
		return nil, err
	}
	defer hostSide.Close()
	control, err := listen(filepath.Join(dir, "qmp.sock"))
	if err != nil {
		return nil, err
	}
	defer control.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	frontEnd, backEnd := os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket")
	defer frontEnd.Close()
	defer backEnd.Close()
	fd, err := unix.MemfdCreate("ram", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	memory := os.NewFile(uintptr(fd), "ram")
	defer memory.Close()
	if err := memory.Truncate(q.memory); err != nil {
		return nil, err
	}
	return launch(ctx, dir, socket, console,
		program{args, []*os.File{frontEnd, control, memory}},
		program{[]string{q.device}, []*os.File{backEnd, hostSide}})
}

// argsFor returns the session's command line, with the guest's files in place of the session's.
func (q qemu) argsFor(guest Guest) ([]string, error) {
	args := slices.Clone(q.args)
	var drives []int // the indexes of the values of -drive
	for i := 1; i < len(args); i++ {
		switch args[i-1] {
		case "-kernel":
			args[i] = guest.Kernel
		case "-append":
			if guest.Initrd != "" {
				// A distribution's kernel can't read the firmware's table of interrupts, so it needs ACPI's.
				args[i] = strings.Replace(args[i], " acpi=noirq", "", 1)
			}
			args[i] = strings.TrimSpace(args[i] + " " + guest.KernelArgs)
		case "-drive":
			drives = append(drives, i)
		}
	}
	if err := checkDiskCount(guest, len(drives)); err != nil {
		return nil, err
	}
	for disk, i := range drives {
		options, _, _ := strings.Cut(args[i], ",file=") // the driver puts the file last
		args[i] = options + ",file=" + strings.ReplaceAll(guest.Disks[disk], ",", ",,")
	}
	if guest.Initrd != "" {
		args = append(args, "-initrd", guest.Initrd)
	}
	return args, nil
}

// listen returns a listening Unix socket for a child process to inherit.
func listen(path string) (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}
