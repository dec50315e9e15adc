//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A session is paused for exactly as long as its directory has memory. That is moved in while its VM is
// stopped for good, and moved out before the next VM runs, so it never meets a disk that has moved on.

// A kept is a boot that can't be used now, but has not ended: its memory is being saved, or has been.
type kept struct {
	boot string
	over chan struct{}
}

// keep notes which boot is kept, if any. The caller holds s.mu.
func (s *session) keep(boot string) {
	if s.kept != nil {
		close(s.kept.over)
	}
	if s.kept = nil; boot != "" {
		s.kept = &kept{boot, make(chan struct{})}
	}
}

// withdraw makes a guest's users wait, until it is ready again or has ended. The caller holds s.mu.
func (s *session) withdraw(g *guest) {
	g.ready = false
	s.keep(g.Boot.ID)
}

// copyLimit is how long a guest and its VMM may take over a save or a restore.
func (e *Engine) copyLimit(memory int64) time.Duration {
	const slowestCopy = 16 << 20 // bytes a second
	if e.config.BootTimeout < 0 {
		return -1
	}
	return e.config.BootTimeout + time.Duration(memory/slowestCopy)*time.Second
}

// pause saves the session's memory and ends its VM, if it has one.
func (s *session) pause() error {
	if g := s.readyGuest(); g != nil {
		return s.pauseGuest(g, asked)
	}
	return s.checkNoVM()
}

// pauseGuest puts the guest to sleep if there is no room to save it, and after any other failure leaves it running.
func (s *session) pauseGuest(g *guest, reason string) error {
	done, err := s.engine.promise(g.monitor.SaveRoom())
	if errors.Is(err, errClosed) {
		return err
	} else if err != nil {
		return errors.Join(fmt.Errorf("it was put to sleep instead, since %w", err), s.stop(sleeping("the host's disk had no room to pause it")))
	}
	defer done()
	ctx, cancel := s.engine.lingering()
	defer cancel()
	err = s.whileStopped(g, func() error {
		scratch, err := s.engine.store.Sessions.Scratch()
		if err != nil {
			return err
		}
		defer scratch.Discard()
		err = scratch.SaveMemory(s.dir, g.Boot, func(dir string) (vmm.Saved, error) {
			return s.save(ctx, g, dir)
		})
		if err == nil {
			err = scratch.MoveMemory(s.dir)
		}
		if s.dir.HasMemory() {
			s.end(resting{eventPaused, reason})
			g.Kill()
		}
		return err
	})
	s.readyGuest()
	return err
}

// lingering returns a context that outlasts Close by a little, for a save that is better finished.
func (e *Engine) lingering() (context.Context, context.CancelFunc) {
	const grace = 5 * time.Second
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(e.life))
	stop := context.AfterFunc(e.life, func() { time.AfterFunc(grace, func() { cancel(errClosed) }) })
	return ctx, func() { stop(); cancel(nil) }
}

// whileStopped calls do, which may save the guest, and then lets that carry on unless it has been paused.
// Close waits a while for all this, and otherwise leaves the VM for the next host to continue.
func (s *session) whileStopped(g *guest, do func() error) error {
	g.saving.Lock()
	defer g.saving.Unlock()
	s.mu.Lock()
	s.withdraw(g)
	s.mu.Unlock()
	err := do()
	if s.dir.HasMemory() {
		return err
	}
	g.hangUp()
	stored := s.storedOrLast()
	ctx, cancel := s.engine.lingering()
	defer cancel()
	if _, failure := s.introduce(ctx, g, s.engine.enforceable(stored)); failure != nil && ctx.Err() == nil {
		s.end(cmp.Or(err, failure))
		g.Kill()
		err = cmp.Or(err, fmt.Errorf("the guest did not carry on after its memory was saved: %w", failure))
	}
	s.markReady(g, stored)
	return err
}

// save suspends the guest, stops its VM, and writes its memory in dir.
func (s *session) save(ctx context.Context, g *guest, dir string) (vmm.Saved, error) {
	limit := s.engine.copyLimit(g.Boot.Memory)
	ctx, cancel := within(ctx, limit, fmt.Errorf("the guest's memory was not saved within %v", limit))
	defer cancel()
	request := &pb.SuspendRequest{ZeroBytes: g.Boot.Memory - g.monitor.Resident()}
	if err := g.persist(ctx, func() error { _, err := g.machine.Suspend(ctx, request); return err }); err != nil {
		return vmm.Saved{}, cmp.Or(context.Cause(ctx), fmt.Errorf("the guest did not suspend: %.500s", status.Convert(err).Message()))
	}
	saved, err := g.monitor.Save(ctx, dir)
	if err == nil {
		s.warn(s.dir.TrimDisk())
	}
	return saved, err
}

// resume restores the session, if it is paused. If its memory is of no use, it drops that and says why.
func (s *session) resume(ctx context.Context, stored state.Session) (whyNot string, _ error) {
	if !s.dir.HasMemory() {
		return "", nil
	}
	// These would fail a cold boot too, and the memory may be of use once they are mended.
	if _, err := s.disks([]string{stored.ImageDigest}); err != nil {
		return "", err
	}
	if err := cmp.Or(s.engine.checkAssets(), s.engine.checkGateway(stored.Egress)); err != nil {
		return "", err
	}
	memory, err := s.dir.Memory()
	if state.IsTransient(err) {
		return "", err
	}
	if err = cmp.Or(err, memory.Boot.Platform.CheckSame(vmm.PlatformOf(s.engine.choice))); err == nil {
		err = s.restore(ctx, stored, memory)
	}
	if kind, _ := errkind.Of(err); err == nil || ctx.Err() != nil || kind == errkind.Locked || errors.Is(err, syscall.ENOSPC) {
		return "", err
	}
	if vmm.IsShortage(err) && s.dir.HasMemory() {
		return "", err
	}
	return err.Error(), s.dropMemory(fmt.Errorf("the saved memory can't be restored: %w", err))
}

func (s *session) restore(ctx context.Context, stored state.Session, memory state.Memory) error {
	spent, err := s.engine.store.Sessions.Scratch()
	if err != nil {
		return err
	}
	defer s.engine.work.Go(spent.Discard)
	memory.Boot.ColdReason = ""
	return s.bringUp(ctx, stored, func(console *os.File) (*vmm.VM, error) {
		vm, err := s.startVM(ctx, 0, vmm.Machine{Boot: memory.Boot, Saved: &memory.Saved, Console: console})
		if err != nil {
			return nil, err
		}
		if err := s.dir.MoveMemory(spent); err != nil {
			vm.Kill()
			<-vm.Done()
			return nil, err
		}
		return vm, nil
	})
}

// dropMemory ends the boot that was kept, if one was.
func (s *session) dropMemory(why error) error {
	if s.dir.HasMemory() {
		if err := s.dir.DropMemory(); err != nil {
			return errors.Join(why, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept != nil {
		s.lastEnd = why
		s.keep("")
	}
	return nil
}
