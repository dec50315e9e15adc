//go:build linux

package session

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// launch completes a machine's description, starts its VM, and enters a phase with that VM. The steps are those that
// the start has taken so far. The caller holds the lifecycle lock, and must go on to finishStart or killAndWait.
func (s *Session) launch(ctx context.Context, plan startPlan, p phase, machine vmm.Machine, steps ...*pb.Timing) (*activeVM, error) {
	began := time.Now()
	if err := s.claimDisk(&machine, plan, p); err != nil {
		return nil, err
	}
	defer machine.Lock.Close()
	console, consoleStart, err := s.dir.OpenConsole()
	if err != nil {
		return nil, err
	}
	defer console.Close()
	machine.Console = console
	noteColdReason(console, machine.Boot)
	if err := s.dir.CreateVMDir(); err != nil {
		return nil, err
	}

	timeout := s.env.Timeout
	if machine.Saved != nil {
		timeout = timeout.ForCopy(machine.Memory)
	}
	ctx, cancel := timeout.Apply(ctx, "the VMM did not answer")
	defer cancel()
	started, err := s.env.Driver.Start(ctx, machine)
	if err != nil {
		s.dir.RemoveVMDir()
		output, _ := s.dir.Console(consoleStart)
		return nil, instance.VMMError{Err: instance.WithConsole(err, output)}
	}
	if err := s.publish(started); err != nil {
		return nil, err
	}
	guest, err := instance.New(started, s.env.Timeout)
	if err != nil {
		return nil, err
	}
	vm := &activeVM{Instance: guest, image: plan.image, consoleStart: consoleStart}
	step := "launch the VM"
	if p != restoring && machine.Saved != nil {
		step = "restore a blank VM"
	}
	vm.timings = slices.Concat(steps, []*pb.Timing{timing(step, began)})
	s.attach(vm, plan.record, p)
	return vm, nil
}

// publish tells a fleet's other nodes of a VM whose guest has yet to touch the disk. If that fails, it kills the VM.
// Success shows that the VMM locked the disk while this node was still the owner, so the VM can't write after any other node has.
func (s *Session) publish(vm instance.VM) error {
	record := vm.Describe()
	record.Boot.Ancestors = nil // tokens derive from them
	err := s.dir.Publish(&state.OwnersVM{Info: record.Info, Boot: record.Boot, PID: vm.PID(), Crash: s.previousCrash()})
	if err != nil {
		vm.Kill()
		<-vm.Done()
	}
	return err
}

// claimDisk gives a machine the session's directory, its disks, and the lock on the writable one.
// The caller must close the lock, of which a VMM keeps its own descriptor.
func (s *Session) claimDisk(machine *vmm.Machine, plan startPlan, p phase) (err error) {
	machine.Dir = s.dir.VM()
	machine.ThrowawayDir = s.env.Store.ThrowawayDir()
	if machine.Disks, err = s.env.Store.Disks(s.dir, machine.Images); err != nil {
		return err
	}
	if err := s.clearVMDir(); err != nil {
		return err
	}
	var diskSize int64 // only a new boot or a move grows the disk
	if p == booting || p == moving {
		diskSize = plan.record.Disk
	}
	machine.Lock, err = s.dir.LockDisk(diskSize)
	return err
}

func noteColdReason(console io.Writer, boot vmm.Boot) {
	if boot.ColdReason != "" {
		fmt.Fprintln(console, "waxvm: booting without the saved memory:", boot.ColdReason)
	}
}

// clearVMDir deletes what the session's last VM left in its directory. It fails if a VM is still running there,
// which can only be a VM that the host could not adopt. The session itself must have no VM.
func (s *Session) clearVMDir() error {
	vm, err := s.env.Driver.Adopt(s.dir.VM())
	if vm == nil {
		return err
	}
	vm.Release()
	return errkind.Locked.Errorf("the session has a VM that this host did not adopt (process %d); open the host again", vm.PID())
}
