//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/tasks"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// The functions in this file need the lifecycle lock.

// A startPlan is what any start of a VM needs. It is gathered beforehand, so that talking to the guest opens no file.
// A shortage of descriptors then can't cost a guest that is running.
type startPlan struct {
	record state.Session
	image  imagefile.Config // the settings of the session's image
	lease  *admission.Lease

	newImage string // for a move, the digest of the image to move to

	// These are set if the session is paused. If savedErr is set, the memory is unusable.
	saved    state.Memory
	savedErr error
}

// images returns the digests of the VM's read-only disks that follow the boot image.
func (p startPlan) images() []string {
	if p.newImage != "" {
		return []string{p.record.ImageDigest, p.newImage}
	}
	return p.record.Digests()
}

// wakeUp makes the session awake, unless it is already, and reports the outcome as an event.
// It waits for admission only until queueCtx ends. If it fails, it leaves no VM.
func (s *Session) wakeUp(ctx, queueCtx context.Context) error {
	if vm, err := s.settledVM(); vm != nil || err != nil {
		return err
	}
	began := time.Now()
	kind, reason, err := s.restoreOrBoot(ctx, queueCtx)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.emit(kind, reason, time.Since(began))
	case ctx.Err() == nil && !errors.Is(err, errLeftQueue):
		s.emit(events.WakeFailed, err.Error(), time.Since(began))
	}
	return err
}

// restoreOrBoot starts the VM from saved memory if there is any that works, and otherwise from the disk.
func (s *Session) restoreOrBoot(ctx, queueCtx context.Context) (_ events.Kind, reason string, _ error) {
	plan, err := s.planWake(ctx)
	if err != nil {
		return "", "", err
	}
	if deadline := plan.record.Deadline.Time; !deadline.IsZero() && !time.Now().Before(deadline) {
		return "", "", errPastDeadline
	}
	if plan.lease, err = s.admit(queueCtx, max(plan.record.Memory, plan.saved.Boot.Memory), true); err != nil {
		return "", "", err
	}
	defer plan.lease.Rollback()
	s.env.DiskBudget.KeepBallast()

	const used = "it was used"
	if !s.isIn(paused) {
		reason = used
		if crash := s.previousCrash(); crash != "" {
			reason += ", after a crash: " + crash
		}
		return events.Woke, reason, s.bootCold(ctx, plan, "")
	}
	err = s.restore(ctx, plan)
	if err != nil && ctx.Err() != nil { // the session is being removed, or the host is closing
		return "", "", context.Cause(ctx)
	}
	unusable, ok := errors.AsType[unusableMemory](err)
	if !ok {
		return events.Restored, used, err
	}
	if err := s.dropMemory(unusable); err != nil {
		return "", "", err
	}
	reason = unusable.cause.Error()
	return events.RestoredCold, reason, s.bootCold(ctx, plan, reason)
}

// planWake checks all that would fail a restore and a cold boot alike. Saved memory is never dropped for such a failure.
func (s *Session) planWake(ctx context.Context) (startPlan, error) {
	plan, err := s.planStart(ctx)
	if err != nil {
		return plan, err
	}
	if err := s.enterPausedIfSaved(); err != nil {
		return plan, err
	}
	if s.isIn(paused) {
		plan.saved, plan.savedErr = s.dir.Memory()
		if state.IsTransient(plan.savedErr) {
			return plan, plan.savedErr
		}
	}
	return plan, cmp.Or(s.env.DiskBudget.Check(0), s.env.Specs.CheckGateway(plan.record.Egress))
}

// planStart checks that a VM can start on the session's disk, and makes sure that no export still reads that disk.
func (s *Session) planStart(ctx context.Context) (plan startPlan, err error) {
	if plan.record, err = s.loadSettled(); err != nil {
		return plan, err
	}
	if err := cmp.Or(s.dir.CheckDisk(), s.env.Driver.Check()); err != nil {
		return plan, err
	}
	if plan.image, err = s.env.Store.CheckImage(plan.record.ImageDigest); err != nil {
		return plan, err
	}
	return plan, s.detachDiskReaders(ctx)
}

// firstHandshake greets a VM that this host has launched. If that fails, it waits until the VM has gone.
// In the timings, step names the wait for the guest.
func (s *Session) firstHandshake(ctx context.Context, vm *activeVM, p phase, step string) error {
	launched := time.Now()
	var steps []*pb.Timing
	var err error
	runsTenant := p != recovering && p != moving
	if runsTenant {
		steps, err = s.handshake(ctx, vm)
	} else {
		_, err = vm.Handshake(ctx, &pb.BootRequest{RecoverOnly: true, ForMove: p == moving, Move: s.currentRecord().Move, DiskSize: s.dir.DiskSize()}, 0)
	}
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		vm.timings = append(vm.timings, timingsOf(step, time.Since(launched), steps)...)
		return nil
	}

	if errors.Is(context.Cause(ctx), tasks.ErrClosed) && runsTenant {
		s.markStopping(vm, tasks.ErrClosed) // without a kill, so that the next host can adopt the VM
		<-vm.gone
		return tasks.ErrClosed
	}
	if firstReason := s.killAndWait(vm, err); errors.Is(err, instance.ErrExited) {
		err = firstReason // this host may have killed it
	}
	console, _ := s.dir.Console(vm.consoleStart)
	if errors.Is(err, instance.ErrExited) && !vm.MayHaveMounted() && instance.HasPanic(console) {
		err = errEarlyPanic
	}
	return instance.WithConsole(err, console)
}

// finishStart makes a VM that has answered awake. The VM takes over the lease, if there is one.
func (s *Session) finishStart(vm *activeVM, lease *admission.Lease) error {
	s.mu.Lock()
	if why := vm.stopReason; why != nil { // it was killed just after it answered
		s.mu.Unlock()
		return s.killAndWait(vm, why)
	}
	defer s.mu.Unlock()
	if lease != nil {
		lease.Commit(vm.Describe().Boot.Memory)
		vm.lease = lease
	}
	vm.wasAwake = true
	s.lastUsed = time.Now()
	s.enter(awake)
	s.scheduleLimits()
	s.env.Tasks.Go(func() { vm.relay.Serve(s.env.Tasks.Context(), vm.Instance) })
	s.env.Tasks.Go(func() { s.activity.Watch(s.env.Tasks.Context(), vm.Instance) })
	return nil
}

func (s *Session) previousCrash() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.crash
}
