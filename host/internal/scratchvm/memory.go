//go:build linux

package scratchvm

import (
	"context"
	"errors"

	"github.com/waxvm/waxvm/host/internal/blank"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// dropInMemory has the guest in a copy's saved memory drop the checkpoints, and then saves that guest again.
// The guest stays suspended throughout. It reports false if the copy has no memory that can be restored.
func (r Runner) dropInMemory(ctx context.Context, scratch state.Dir) (done bool, _ error) {
	memory, err := scratch.Memory()
	if state.IsTransient(err) {
		return false, err
	} else if err != nil {
		return false, nil //nolint:nilerr // there is no memory, or the copy will report why it is unusable
	}
	if err := memory.Boot.Platform.CheckSame(r.Blanks.Driver.Platform()); err != nil {
		return false, giveUpMemory(scratch, err)
	}
	lease, err := r.Admit(ctx, memory.Boot.Memory)
	if err != nil {
		return false, err
	}
	defer lease.Rollback()
	vm, err := r.launch(ctx, scratch, vmm.Machine{Boot: memory.Boot, Saved: &memory.Saved})
	if instance.BlamesMemory(err) && ctx.Err() == nil {
		return false, giveUpMemory(scratch, err)
	} else if err != nil {
		return false, err
	}
	lease.Commit(memory.Boot.Memory)
	defer lease.Release()
	defer vm.Discard()

	used, _ := scratch.Size()
	// A guest that is too old for the request has made no checkpoints.
	if err := vm.DropCheckpoints(ctx, scratch.DiskSize(), used); err != nil && !errors.Is(err, instance.ErrOldAssets) {
		return false, vm.Explain(err)
	}
	return true, r.saveAgain(ctx, scratch, vm)
}

// giveUpMemory leaves a copy only its disk, and the reason to report when it boots.
func giveUpMemory(scratch state.Dir, why error) error {
	if err := scratch.DropMemory(); err != nil {
		return err
	}
	return scratch.NoteUnusableMemory(why)
}

// saveAgain replaces a copy's saved memory with that of the VM, and clears the free blocks of its disk.
func (r Runner) saveAgain(ctx context.Context, scratch state.Dir, vm *blank.VM) error {
	if err := scratch.DropMemory(); err != nil { // a VMM that has mapped the old file keeps it
		return err
	}
	release, err := r.Blanks.Disk.Reserve(ctx, vm.SaveSize())
	if err != nil {
		return err
	}
	defer release()
	return scratch.SaveMemory(scratch, vm.Describe().Boot, func(dir string) (vmm.Saved, error) {
		saved, err := vm.SaveMemory(ctx, dir)
		if err != nil {
			return saved, vm.Explain(err)
		}
		return saved, scrub(ctx, scratch)
	})
}
