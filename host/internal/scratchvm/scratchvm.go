//go:build linux

// Package scratchvm changes a copy of a session's disk that no session has yet, in ways that only a guest can.
//
// The copy is in a scratch directory. The VM that works on it runs none of the tenant's code, and dies with the host.
// If the work fails, the copy is of no further use.
package scratchvm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/blank"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// orphanTimeout is how long a VM that has booted runs without a host.
const orphanTimeout = time.Minute

// A Runner starts one project's scratch VMs.
type Runner struct {
	Blanks     *blank.Source
	SaveBlanks bool // the VMs start from saved blank VMs
	// Admit waits until the host has so much memory and a boot slot.
	Admit func(ctx context.Context, memory int64) (*admission.Lease, error)
}

// DropCheckpoints takes the checkpoints out of a copy, and out of its saved memory if it has any. No byte that only they held
// is left in the disk's file. It does nothing if the copy's record shows that there can be none.
func (r Runner) DropCheckpoints(ctx context.Context, scratch state.Dir, record state.Session) error {
	if !record.Volume {
		return nil
	}
	done, err := r.dropInMemory(ctx, scratch)
	if !done && err == nil {
		used, _ := scratch.Size()
		err = r.withBlankVM(ctx, scratch, record, vmm.Disk{}, func(vm *blank.VM) error { return vm.DropCheckpoints(ctx, scratch.DiskSize(), used) })
	}
	if err != nil {
		return fmt.Errorf("leave the checkpoints out of the copy: %w", err)
	}
	return nil
}

// TakeRecords replaces a copy's records with those on a session's disk, and drops the copy's checkpoints.
// The session's disk must be clean, and must not change meanwhile.
func (r Runner) TakeRecords(ctx context.Context, scratch state.Dir, record state.Session, session state.Dir) error {
	used, _ := scratch.Size()
	alsoUsed, _ := session.Size()
	return r.withBlankVM(ctx, scratch, record, vmm.Disk{Path: session.Disk(), Private: true}, func(vm *blank.VM) error {
		return vm.TakeRecords(ctx, scratch.DiskSize(), used+alsoUsed)
	})
}

// withBlankVM calls work with a guest that has not booted. Its disks are the copy's, the boot image and the third one.
// The work must leave the copy unmounted. Its free blocks are then cleared.
func (r Runner) withBlankVM(ctx context.Context, scratch state.Dir, record state.Session, third vmm.Disk, work func(*blank.VM) error) error {
	if err := r.Blanks.Driver.Check(); err != nil {
		return err
	}
	// Most projects have a saved blank VM of this size already. A session that has less memory may be allowed no more.
	size := blank.Size{CPUs: spec.DefaultCPUs, Memory: min(record.Memory, spec.DefaultMemory)}
	lease, err := r.Admit(ctx, size.Memory)
	if err != nil {
		return err
	}
	defer lease.Rollback()
	vm, err := r.startBlank(ctx, scratch, size, third)
	if err != nil {
		return err
	}
	lease.Commit(size.Memory) // long work must not hold a boot slot
	if err = work(vm); err != nil {
		err = vm.Explain(err)
	}
	vm.Discard()
	lease.Release()
	if err != nil {
		return err
	}
	return scrub(ctx, scratch)
}

// startBlank returns a VM whose guest is blank. It is a copy of the saved blank VM, if there is one that works.
func (r Runner) startBlank(ctx context.Context, scratch state.Dir, size blank.Size, third vmm.Disk) (*blank.VM, error) {
	store := r.Blanks.Store
	pins := store.Images.NewPins()
	defer pins.Release()
	bootImage, err := pins.Asset(ctx, images.BootAsset, r.Blanks.BootImage)
	if err != nil {
		return nil, err
	}
	machine := vmm.Machine{Boot: vmm.Boot{
		ID: rand.Text(), Time: time.Now(), CPUs: size.CPUs, Memory: size.Memory, Images: []string{bootImage}, Platform: r.Blanks.Driver.Platform(),
	}}
	if r.SaveBlanks {
		if machine.Saved = r.Blanks.Find(size, bootImage); machine.Saved == nil {
			machine.Saved, _ = r.Blanks.Save(ctx, size, bootImage) // if this fails, a true boot works or says why
		}
	}
	try := func() (*blank.VM, error) {
		vm, err := r.launch(ctx, scratch, machine, third)
		if err != nil {
			return nil, err
		}
		if err := vm.Prepare(ctx, orphanTimeout); err != nil {
			defer vm.Discard()
			return nil, vm.Explain(err)
		}
		return vm, nil
	}
	vm, err := try()
	// The guest has not touched the disk yet. A saved VM may be damaged, and an emulated kernel rarely panics under load.
	if err != nil && ctx.Err() == nil && (machine.Saved != nil || errors.Is(err, instance.ErrExited)) {
		machine.Saved = nil
		vm, err = try()
	}
	return vm, err
}

// launch starts a machine on the copy's disk, the images of its boot, and any more disks.
func (r Runner) launch(ctx context.Context, scratch state.Dir, machine vmm.Machine, more ...vmm.Disk) (_ *blank.VM, err error) {
	if machine.Disks, err = r.Blanks.Store.Disks(scratch, machine.Images); err != nil {
		return nil, err
	}
	machine.Disks = append(machine.Disks, more...)
	if machine.Lock, err = scratch.LockDisk(0); err != nil {
		return nil, err
	}
	defer machine.Lock.Close()
	return r.Blanks.Launch(ctx, machine)
}

// scrub clears the blocks that a guest has freed. Only a disk that is unmounted or frozen shows which those are.
func scrub(ctx context.Context, scratch state.Dir) error {
	if mounted, err := scratch.DiskIsMounted(); mounted || err != nil {
		return cmp.Or(err, errors.New("the guest left its copy of the disk mounted; try again"))
	}
	return scratch.ScrubDisk(ctx)
}
