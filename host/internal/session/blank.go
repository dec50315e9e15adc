//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host/internal/blank"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/vmm"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A noBlank is the error of a start that had no blank VM to use, or whose blank VM failed. A true boot may work.
type noBlank struct {
	cause error  // nil unless something went wrong
	blame func() // if set, is to be called if a true boot does work, which shows that the saved VM is at fault
}

func (noBlank) Error() string { return "there is no blank VM" }

// blankSize returns the size of a blank VM that suits the start. In a move, the new image has the place of one tool disk.
func (p startPlan) blankSize() blank.Size {
	size := blank.SizeOf(p.record)
	size.Tools = len(p.images()) - 1
	return size
}

// startBlank starts a boot in a warm VM if there is one, and otherwise in a copy of the saved blank VM.
// Like startBoot, it returns a VM whose guest has answered. The caller holds the lifecycle lock.
func (s *Session) startBlank(ctx context.Context, plan startPlan, p phase, newBoot func() vmm.Boot) (*activeVM, error) {
	vm, err := s.startWarm(ctx, plan, p, newBoot())
	missing, ok := errors.AsType[noBlank](err)
	if !ok || !s.env.SaveBlanks || ctx.Err() != nil {
		return vm, err
	}
	if missing.cause != nil {
		s.warn(fmt.Errorf("can't use a warm VM: %w", missing.cause))
	}
	return s.startSavedBlank(ctx, plan, p, newBoot())
}

func (s *Session) startWarm(ctx context.Context, plan startPlan, p phase, boot vmm.Boot) (*activeVM, error) {
	if s.env.Warm.Len() == 0 {
		return nil, noBlank{}
	}
	began := time.Now()
	machine := vmm.Machine{Boot: boot}
	if err := s.claimDisk(&machine, plan, p); err != nil {
		return nil, err
	}
	defer machine.Lock.Close()
	warm := s.env.Warm.Take(s.env.Blanks, plan.blankSize(), boot.Images[0])
	if warm == nil {
		return nil, noBlank{}
	}
	assignCtx, cancel := s.env.Timeout.Apply(ctx, "the VMM did not answer")
	defer cancel()
	consoleStart, err := warm.AssignTo(assignCtx, s.dir, machine)
	if err != nil {
		return nil, noBlank{cause: err}
	}
	if err := s.publish(warm.VM); err != nil {
		return nil, err
	}
	if console, _, err := s.dir.OpenConsole(); err == nil {
		noteColdReason(console, boot)
		console.Close()
	}
	vm := &activeVM{Instance: warm.Instance, image: plan.image, consoleStart: consoleStart}
	vm.timings = []*pb.Timing{timing("take a warm VM", began)}
	s.attach(vm, plan.record, p)
	if err := s.greetNewBoot(ctx, vm, p, reachStep); err != nil {
		return nil, noBlank{cause: err}
	}
	return vm, nil
}

func (s *Session) startSavedBlank(ctx context.Context, plan startPlan, p phase, boot vmm.Boot) (*activeVM, error) {
	size := plan.blankSize()
	var steps []*pb.Timing
	saved := s.env.Blanks.Find(size, boot.Images[0])
	if saved == nil {
		began := time.Now()
		var err error
		if saved, err = s.env.Blanks.Save(ctx, size, boot.Images[0]); saved == nil {
			return nil, noBlank{cause: err}
		}
		steps = append(steps, timing("boot and save a blank VM", began))
	}
	vm, err := s.launch(ctx, plan, p, vmm.Machine{Boot: boot, Saved: saved}, steps...)
	if err == nil {
		err = s.greetNewBoot(ctx, vm, p, reachStep)
	} else if _, vmmFailed := errors.AsType[instance.VMMError](err); !vmmFailed || vmm.IsShortage(err) {
		return nil, err
	}
	if err == nil {
		return vm, nil
	}
	return nil, noBlank{err, func() {
		s.env.Blanks.Drop(size)
		if wasNew := len(steps) > 0; wasNew {
			s.env.Blanks.Postpone(size)
		}
	}}
}
