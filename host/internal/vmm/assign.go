//go:build linux

package vmm

import (
	"context"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/socket"
)

// lockSocketName is a listening socket in a blank VM's directory, which the VMM has as its stdin.
const lockSocketName = "lock.sock"

// Listen returns a listening Unix socket for a child process to inherit.
func Listen(path string) (*os.File, error) {
	listener, err := socket.Listen(path)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.File()
}

// AssignWith is the part of [Monitor.Assign] that all VMMs share. It calls attachDisks to make the VMM open the disks.
//
// The directory moves last. So if the host dies, the VM is either a session's in full, or is still found among the blank ones.
func (vm *VM) AssignWith(ctx context.Context, m Machine, overhead Overhead, attachDisks func() error) error {
	if err := vm.holdLock(ctx, m.Lock); err != nil {
		return err
	}
	if err := attachDisks(); err != nil {
		return err
	}
	if vm.Cgroup != "" { // the limits depend on where the disks are
		if err := LimitCgroup(vm.Cgroup, m, overhead); err != nil {
			return err
		}
	}
	vm.Boot, vm.Started, vm.CPUBefore = m.Boot, time.Now(), vm.CPUTime()
	if err := vm.writeRecord(); err != nil {
		return err
	}
	vm.dirMu.Lock()
	defer vm.dirMu.Unlock()
	if err := os.Rename(vm.dir, m.Dir); err != nil {
		return err
	}
	vm.dir = m.Dir
	return nil
}

// holdLock makes a running VMM hold a lock until it exits. It sends the lock's descriptor to the socket that is the
// VMM's stdin. The VMM never accepts that connection, so the kernel keeps the descriptor open until the socket closes.
func (vm *VM) holdLock(ctx context.Context, lock *os.File) error {
	conn, err := socket.Dial(ctx, vm.Path(lockSocketName))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _, err = conn.(*net.UnixConn).WriteMsgUnix([]byte{0}, unix.UnixRights(int(lock.Fd())), nil)
	return err
}
