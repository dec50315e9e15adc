//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// A shared volume stops a machine that has lost a lock from writing. But NFS stops only the writes that go through
// the open file that held the lock, and a VMM opens its disks by itself. So the host locks the VMM's own open file.

// FenceDisk takes a shared lock through the descriptor with which the VMM writes to a disk. The lock lasts until the VMM exits.
// The VMM must have opened the disk, and its guest must not have written to the disk yet.
func (vm *VM) FenceDisk(path string) error {
	disk, err := os.Stat(path)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", vm.PID()))
	if err != nil {
		return err
	}
	locked := false
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		opened, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", vm.PID(), number))
		if number == unix.Stdin || err != nil || !os.SameFile(opened, disk) { // stdin is Machine.Lock
			continue
		}
		if err := vm.processes[0].lockDescriptor(number); err != nil {
			return fmt.Errorf("lock the VMM's descriptor of %s: %w", path, err)
		}
		locked = true
	}
	if !locked {
		return fmt.Errorf("the VMM has not opened %s", path)
	}
	return nil
}

func (p *process) lockDescriptor(number int) error {
	fd, err := p.getDescriptor(number)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return os.NewSyscallError("flock", unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB))
}

// getDescriptor returns a descriptor for the very open file that the process has under a number.
func (p *process) getDescriptor(number int) (fd int, _ error) {
	raw, err := p.fd.SyscallConn()
	if err != nil {
		return 0, err
	}
	if controlErr := raw.Control(func(pidfd uintptr) { fd, err = unix.PidfdGetfd(int(pidfd), number, 0) }); controlErr != nil {
		return 0, controlErr
	}
	if errors.Is(err, unix.EPERM) {
		return 0, fmt.Errorf("pidfd_getfd: %w; a fleet's daemon needs the capability SYS_PTRACE", err)
	}
	return fd, os.NewSyscallError("pidfd_getfd", err)
}

// CheckFence returns an error if a filter of system calls, as a container may have, would make FenceDisk fail.
func CheckFence() error {
	self, err := openProcess(os.Getpid())
	if err != nil {
		return err
	}
	defer self.fd.Close()
	fd, err := self.getDescriptor(unix.Stderr)
	if err == nil {
		unix.Close(fd)
	}
	return err
}
