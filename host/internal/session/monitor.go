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
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/tasks"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// An activeVM is a session's VM, with what the session knows about it.
type activeVM struct {
	*instance.Instance
	relay        *egressrelay.Relay
	image        imagefile.Config // the settings of the session's image
	consoleStart int64            // where this VM's output starts in the console log
	launchTook   time.Duration
	gone         chan struct{} // closed once the session no longer has this VM

	callTimeout time.Duration // the one that the guest was last told; guarded by the lifecycle lock

	// These are guarded by the session's mutex.
	lease         *admission.Lease // nil until it has been awake
	timings       []*pb.Timing     // of its start, unless it was adopted
	wasAwake      bool             // it has been awake, under this host or an earlier one
	stopReason    error            // why it is stopping, or is about to; the first reason is kept
	killed        bool             // this host has killed it
	leavesMemory  bool             // the session has saved memory of this boot, and so is paused once the VM has gone
	idleTimer     *time.Timer
	maxAwakeTimer *time.Timer
}

// rememberExit is how long a session stays in the registry after its VM has gone. In that time, a client
// that reconnects can learn why its boot ended.
const rememberExit = retry.Limit

// attach enters a phase with a new VM, and starts the goroutines that last as long as the VM does.
func (s *Session) attach(vm *activeVM, record state.Session, p phase) {
	boot := vm.Describe().Boot
	vm.gone = make(chan struct{})
	vm.relay = egressrelay.New(egressrelay.Config{
		Gateway: s.env.Gateway, GatewayDir: s.env.GatewayDir,
		Session: s.name, Dir: s.dir, Boot: boot, Audit: s.audit, Count: s.usage.countEgress,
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
		if s.usage.isStored() { // otherwise the totals exist only in this Session, which must stay
			time.AfterFunc(rememberExit, release)
		}
	})
}

// killIfUnreachable kills a VM whose guest stays unreachable, unless the host itself has stopped the VM to save it.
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
	unasked := error(plannedStop{events.Slept, "its guest shut down by itself"})
	if mounted, err := s.dir.DiskIsMounted(); mounted || err != nil {
		console, _ := s.dir.Console(vm.consoleStart)
		unasked = withConsole(errVMDied, console)
	}
	s.mu.Lock()
	s.waitForLockHolder()
	vm.stopReason = cmp.Or(vm.stopReason, unasked)
	s.enterStopping(vm)
	why, wasAwake, leavesMemory, crash := vm.stopReason, vm.wasAwake, vm.leavesMemory, s.crash
	s.mu.Unlock()

	s.saveUsage(vm)
	planned, isPlanned := errors.AsType[plannedStop](why)
	crashed := wasAwake && !isPlanned && !errors.Is(why, errRemoved) && !errors.Is(why, tasks.ErrClosed)
	if crashed {
		crash = why.Error()
	} else if wasAwake { // a start that failed leaves the previous crash to be reported
		crash = ""
	}
	if crash != "" {
		s.warn(s.dir.NoteCrash(crash))
	}
	crash = cmp.Or(crash, s.dir.Crash()) // a shutdown that was cut short shows on the disk

	s.mu.Lock()
	defer s.mu.Unlock()
	if leavesMemory {
		s.crash = ""
		s.detach(vm, paused)
	} else {
		s.crash = crash
		s.detach(vm, asleep)
	}
	if isPlanned && wasAwake {
		s.emit(planned.event, planned.reason, 0)
	} else if crashed {
		s.emit(events.Crashed, why.Error(), 0)
	}
}

// onHostClose leaves a VM running for the next host. It waits instead for the exit of a VM that has been killed,
// and it kills the VMs of a throwaway host.
func (s *Session) onHostClose(vm *activeVM) {
	s.mu.Lock()
	s.waitForLockHolder()
	vm.stopReason = cmp.Or(vm.stopReason, tasks.ErrClosed)
	s.enterStopping(vm)
	if s.env.Throwaway {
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
	s.detach(vm, released)
}

// waitForLockHolder waits while the holder of the lifecycle lock is starting or saving the VM. That holder notices
// the VM's exit or the host's closing by itself, and moves the session to awake or stopping. The caller holds s.mu.
func (s *Session) waitForLockHolder() {
	_ = s.mu.WaitUntil(context.Background(), func() bool { return s.phase == awake || s.phase == stopping })
}

// detach enters a phase that has no VM. The caller holds s.mu.
func (s *Session) detach(vm *activeVM, next phase) {
	stopTimer(vm.maxAwakeTimer)
	s.vm = nil
	s.env.VMs.Add(-1)
	if vm.lease != nil {
		vm.lease.Release()
	}
	s.enter(next)
}

// awakeVM returns the session's VM if it is awake, and nil if there is none. If the VM is stopping,
// awakeVM waits until it has gone. The caller holds the lifecycle lock, so the VM can be in no other phase.
func (s *Session) awakeVM() (*activeVM, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.mu.WaitUntil(context.Background(), func() bool { return s.phase != stopping })
	if s.phase == released {
		return nil, tasks.ErrClosed
	}
	return s.vm, nil
}
