//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/egressrelay"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/tasks"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// An activeVM is a session's VM, with what the session knows about it.
type activeVM struct {
	*instance.Instance
	relay        *egressrelay.Relay
	image        imagefile.Config // the settings of the session's image
	consoleStart int64            // where this VM's output starts in the console log
	gone         chan struct{}    // closed once the session no longer has this VM

	// These are what the guest was last told. They are guarded by the lifecycle lock.
	callTimeout time.Duration
	defaults    state.Defaults

	// These are guarded by the session's mutex.
	lease         *admission.Lease // nil until it has been awake
	timings       []*pb.Timing     // of its start, unless it was adopted
	wasAwake      bool             // it has been awake, under this host or an earlier one
	stopReason    error            // why it is stopping, or is about to; the first reason is kept
	killed        bool             // this host has killed it
	endsPaused    bool             // the session has saved memory of this boot, and so is paused once the VM has gone
	idleTimer     *time.Timer
	maxAwakeTimer *time.Timer
	deadlineTimer *time.Timer
}

// rememberExit is how long a session stays in the registry after its VM has gone. In that time, a client
// that reconnects can learn why its boot ended.
const rememberExit = time.Minute

// attach enters a phase with a new VM, and starts the goroutines that last as long as the VM does.
func (s *Session) attach(vm *activeVM, record state.Session, p phase) {
	boot := vm.Describe().Boot
	vm.gone = make(chan struct{})
	vm.relay = egressrelay.New(egressrelay.Config{
		Gateway: s.env.Gateway, GatewayDir: s.env.GatewayDir,
		Session: protocol.FullName(s.env.Project, s.name), Dir: s.dir, Boot: boot, Audit: s.audit, Count: s.usage.countEgress,
		Permit: s.env.Store.WaitUntilSafe,
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vm, s.boot, s.record = vm, boot.ID, record
	s.env.VMs.Add(1)
	s.enter(p)

	release := s.entry.Retain()
	s.env.Tasks.Go(vm.KeepClockSet)
	s.env.Tasks.Go(func() { s.killIfUnreachable(vm) })
	s.env.Tasks.Go(func() {
		defer close(vm.gone)
		s.monitor(vm)
		if s.env.Store.IsShared() { // any node must be free to wake the session
			release()
		} else if s.usage.isStored() { // otherwise the totals exist only in this Session, which must stay
			time.AfterFunc(rememberExit, release)
		}
	})
}

// killIfUnreachable kills a VM whose guest stays unreachable, unless the host itself has frozen the VM to save it.
func (s *Session) killIfUnreachable(vm *activeVM) {
	for {
		err := vm.KeepConnected()
		if err == nil {
			return
		}
		s.mu.Lock()
		if s.vm == vm && s.phase != saving && !vm.Connected() {
			s.kill(vm, err)
		}
		s.mu.Unlock()
	}
}

// monitor looks after a VM until it exits or the host closes, and then takes it away from the session.
func (s *Session) monitor(vm *activeVM) {
	trimConsole, saveUsage := time.NewTicker(time.Second), time.NewTicker(time.Minute)
	defer trimConsole.Stop()
	defer saveUsage.Stop()
	for {
		select {
		case <-trimConsole.C:
			s.dir.TrimConsole()
		case <-saveUsage.C:
			s.saveUsage(vm)
			s.warn(s.dir.StoreConsole())
		case <-vm.Done():
			s.onExit(vm)
			return
		case <-s.env.Tasks.Context().Done():
			s.onHostClose(vm)
			return
		}
	}
}

// onExit records why a VM has exited, and leaves the session asleep or paused.
func (s *Session) onExit(vm *activeVM) {
	ownReason := s.reasonForOwnExit(vm)
	s.mu.Lock()
	s.waitUntilAwakeOrStopping()
	vm.stopReason = cmp.Or(vm.stopReason, ownReason)
	s.enterStopping(vm)
	kind, reason := exitEvent(vm)
	wasAwake, previousCrash := vm.wasAwake, s.crash
	s.mu.Unlock()

	s.saveUsage(vm)
	s.warn(errors.Join(s.dir.StoreConsole(), s.dir.Publish(nil)))
	var crash string
	switch {
	case kind == events.Crashed:
		crash = reason
	case !wasAwake: // the start failed, so the previous VM's crash is still the one to report
		crash = previousCrash
	}
	if crash != "" {
		s.warn(s.dir.NoteCrash(crash))
	}
	crash = cmp.Or(crash, s.dir.Crash()) // a shutdown that was cut short shows on the disk

	s.mu.Lock()
	defer s.mu.Unlock()
	if vm.endsPaused {
		s.crash = ""
		s.clearVM(vm, paused)
	} else {
		s.crash = crash
		s.clearVM(vm, asleep)
	}
	if kind != "" {
		s.emit(kind, reason, 0)
	}
}

// reasonForOwnExit explains the exit of a VM that this host did not stop. A guest that shuts down unmounts its disk.
func (s *Session) reasonForOwnExit(vm *activeVM) error {
	if mounted, err := s.dir.DiskIsMounted(); !mounted && err == nil {
		return plannedStop{events.Slept, "its guest shut down by itself"}
	}
	console, _ := s.dir.Console(vm.consoleStart)
	return instance.WithConsole(errVMDied, console)
}

// exitEvent returns the event for a VM's exit, or an empty kind if the exit has no event of its own.
// The caller holds the session's mutex.
func exitEvent(vm *activeVM) (_ events.Kind, reason string) {
	planned, isPlanned := errors.AsType[plannedStop](vm.stopReason)
	switch {
	case !vm.wasAwake, errors.Is(vm.stopReason, errRemoved), errors.Is(vm.stopReason, tasks.ErrClosed):
		return "", ""
	case isPlanned:
		return planned.event, planned.reason
	}
	return events.Crashed, vm.stopReason.Error()
}

// onHostClose leaves a VM running for the next host. It waits instead for the exit of a VM that has been killed,
// and it kills the VMs of a throwaway host or of a fleet's node.
func (s *Session) onHostClose(vm *activeVM) {
	s.mu.Lock()
	s.waitUntilAwakeOrStopping()
	vm.stopReason = cmp.Or(vm.stopReason, tasks.ErrClosed)
	s.enterStopping(vm)
	if s.env.Store.ThrowawayDir() != "" {
		s.kill(vm, tasks.ErrClosed)
	}
	killed := vm.killed
	s.mu.Unlock()
	if killed {
		<-vm.Done()
		s.onExit(vm)
		return
	}
	s.saveUsage(vm)
	vm.Release()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clearVM(vm, leftRunning)
}

// waitUntilAwakeOrStopping waits while the holder of the lifecycle lock is starting or saving the VM. That holder notices
// the VM's exit or the host's closing by itself, and moves on to one of these two phases. The caller holds s.mu.
func (s *Session) waitUntilAwakeOrStopping() {
	_ = s.mu.WaitUntil(context.Background(), func() bool { return s.phase == awake || s.phase == stopping })
}

// clearVM enters a phase that has no VM. The caller holds s.mu.
func (s *Session) clearVM(vm *activeVM, next phase) {
	stopTimer(vm.maxAwakeTimer)
	stopTimer(vm.deadlineTimer)
	s.vm = nil
	s.env.VMs.Add(-1)
	if vm.lease != nil {
		vm.lease.Release()
	}
	s.enter(next)
}

// settledVM waits until a VM that is stopping has gone. It then returns the session's VM, which is awake, or nil if there is none.
// The caller holds the lifecycle lock, so the session is not starting or saving.
func (s *Session) settledVM() (*activeVM, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.mu.WaitUntil(context.Background(), func() bool { return s.phase != stopping })
	if s.phase == leftRunning {
		return nil, tasks.ErrClosed
	}
	return s.vm, nil
}
