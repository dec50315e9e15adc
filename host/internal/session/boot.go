//go:build linux

package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host/internal/blank"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// This file starts a new boot from the disk. Its functions need the lifecycle lock.

// bootCold starts a new boot from the disk, and makes the session awake. If that boot replaces saved memory, coldReason says why.
func (s *Session) bootCold(ctx context.Context, plan startPlan, coldReason string) error {
	vm, err := s.startBoot(ctx, plan, booting, coldReason)
	if err != nil {
		return err
	}
	s.env.Warm.Refill(s.env.Blanks, blank.SizeOf(plan.record))
	return s.finishStart(vm, plan.lease)
}

// startBoot returns a new VM whose guest has answered, in the phase booting, recovering or moving.
// A boot starts in a blank VM if it can.
func (s *Session) startBoot(ctx context.Context, plan startPlan, p phase, coldReason string) (*activeVM, error) {
	// The VM gets a copy of the boot image from the store, because it may still be running after the assets are upgraded.
	pins := s.env.Store.Images.NewPins()
	defer pins.Release()
	bootImage, err := pins.Asset(ctx, images.BootAsset, s.env.BootImage)
	if err != nil {
		return nil, err
	}
	newBoot := func() vmm.Boot {
		return vmm.Boot{
			ID: rand.Text(), Time: time.Now(), ColdReason: coldReason, Platform: s.env.Driver.Platform(), Moving: p == moving,
			CPUs: plan.record.CPUs, Memory: plan.record.Memory, Images: append([]string{bootImage}, plan.images()...),
		}
	}
	if p == recovering {
		return s.bootKernel(ctx, plan, p, newBoot)
	}
	vm, err := s.startBlank(ctx, plan, p, newBoot)
	missing, ok := errors.AsType[noBlank](err)
	if !ok {
		return vm, err
	} else if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if vm, err = s.bootKernel(ctx, plan, p, newBoot); err == nil && missing.cause != nil {
		s.warn(fmt.Errorf("the session booted, since it could not start from a blank VM: %w", missing.cause))
		if missing.blame != nil {
			missing.blame()
		}
	}
	return vm, err
}

// bootKernel is startBoot by a true boot. An emulated kernel rarely panics under load.
// If that happens before the guest has touched the disk, bootKernel tries once more.
func (s *Session) bootKernel(ctx context.Context, plan startPlan, p phase, newBoot func() vmm.Boot) (*activeVM, error) {
	try := func() (*activeVM, error) {
		vm, err := s.launch(ctx, plan, p, vmm.Machine{Boot: newBoot()})
		if err != nil {
			return nil, err
		}
		return vm, s.greetNewBoot(ctx, vm, p, "start the VMM and the kernel")
	}
	vm, err := try()
	if errors.Is(err, errEarlyPanic) {
		s.warn(fmt.Errorf("booting again, since %w", err))
		vm, err = try()
	}
	return vm, err
}

var errEarlyPanic = errors.New("the VM exited while booting, on a panic of its kernel")

// greetNewBoot is firstHandshake for a guest that has yet to mount the session's disk.
func (s *Session) greetNewBoot(ctx context.Context, vm *activeVM, p phase, step string) error {
	if crash := s.previousCrash(); crash != "" && p == booting {
		s.warn(s.dir.MoveCrashToVM(crash))
	}
	return s.firstHandshake(ctx, vm, p, step)
}
