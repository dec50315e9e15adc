//go:build linux

package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// wake gives the session a guest, unless it has one. It waits for room only as long as that is wanted.
// If it fails, no process is left.
func (s *session) wake(ctx, wanted context.Context) error {
	if s.readyGuest() != nil {
		return nil
	}
	began := time.Now()
	event, reason, err := s.restoreOrBoot(ctx, wanted)
	if err == nil {
		s.emit(event, reason, time.Since(began))
	} else if ctx.Err() == nil && !errors.Is(err, errAbandoned) {
		s.emit(eventWakeFailed, err.Error(), time.Since(began))
	}
	return err
}

// restoreOrBoot starts a guest from the session's saved memory if that works, and else from its disk.
func (s *session) restoreOrBoot(ctx, wanted context.Context) (event, reason string, _ error) {
	stored, err := s.dir.Load()
	if err = cmp.Or(err, s.dir.CheckDisk(), s.engine.checkRoom(0), s.readImage(stored)); err != nil {
		return "", "", err
	}
	if err := s.detachExports(ctx); err != nil {
		return "", "", err
	}
	saved, _ := s.dir.Memory()
	started, err := s.admit(wanted, max(stored.Memory, saved.Boot.Memory))
	if err != nil {
		return "", "", err
	}
	defer started()
	s.engine.keepSpare()
	coldReason, err := s.resume(ctx, stored)
	if err != nil || s.readyGuest() != nil {
		return eventRestored, "it was used", err
	}
	event, reason = eventWoke, "it was used"
	crash := s.dir.Crash()
	if coldReason != "" {
		event, reason = eventRestoredCold, coldReason
	} else if crash != "" {
		reason += ", after a crash: " + crash
	}
	return event, reason, s.boot(ctx, stored, coldReason, crash)
}

// boot starts a guest from the session's disk. If its kernel panics before it has touched the disk,
// as an emulated one rarely does under load, it gets a second try.
func (s *session) boot(ctx context.Context, stored state.Session, coldReason, crash string) error {
	start := func(console *os.File) (*vmm.VM, error) {
		if coldReason != "" {
			fmt.Fprintln(console, "waxvm: booting without the saved memory:", coldReason)
		}
		vm, err := s.startCold(ctx, stored, coldReason, console)
		if err == nil {
			s.warn(s.dir.PassCrash(crash))
		}
		return vm, err
	}
	err := s.bringUp(ctx, stored, start)
	if errors.Is(err, errEarlyPanic) {
		s.warn(fmt.Errorf("booting again, since %w", err))
		err = s.bringUp(ctx, stored, start)
	}
	if err != nil && crash != "" {
		s.warn(s.dir.NoteCrash(crash))
	}
	return err
}

var errEarlyPanic = errors.New("the VM exited while booting, on a panic of its kernel")

// bringUp makes the VM that start returns the session's guest, ready for use.
func (s *session) bringUp(ctx context.Context, stored state.Session, start func(console *os.File) (*vmm.VM, error)) error {
	console, consoleStart, err := s.dir.OpenConsole()
	if err != nil {
		return err
	}
	defer console.Close()
	began := time.Now()
	vm, err := start(console)
	launched := time.Now()
	if err != nil {
		return s.withConsole(err, consoleStart)
	}
	g, err := s.watch(vm, consoleStart)
	if err != nil {
		return err
	}
	steps, err := s.introduce(ctx, g, stored)
	if err != nil {
		s.mu.Lock()
		if errors.Is(err, errExitedEarly) {
			err = cmp.Or(g.ending, err)
		}
		g.end(err)
		s.mu.Unlock()
		if !errors.Is(context.Cause(ctx), errClosed) { // else it is the next host's
			g.Kill()
		}
		<-g.gone
		if console, _ := s.dir.Console(consoleStart); errors.Is(err, errExitedEarly) && !g.greeted.Load() && hasPanic(console) {
			err = errEarlyPanic
		}
		return s.withConsole(err, consoleStart)
	}
	s.mu.Lock()
	g.timings = timingsOf(launched.Sub(began), time.Since(launched), steps)
	s.mu.Unlock()
	s.markReady(g, stored)
	return nil
}

// introduce lets a guest run if it is held, greets it, and from then on takes its connections to the outside.
// It returns the steps of the boot that this caused, if any.
func (s *session) introduce(ctx context.Context, g *guest, stored state.Session) ([]*pb.Timing, error) {
	p, err := s.policy(stored.Egress, g.Boot)
	if err != nil {
		return nil, err
	}
	g.relay.setPolicy(p)
	request := s.bootRequest(stored)
	request.Egress, request.Harness = p.guest, harnessArgs(stored)
	request.CallTimeout = durationpb.New(stored.CallTimeout)
	response, err := g.greet(ctx, request, s.engine.config)
	// A guest keeps the init that it booted with, whatever the spec says since. Only an older one doesn't say which.
	if request.Init != nil || response.GetHasInit() {
		g.hasInit.Store(true)
	}
	if err != nil {
		return nil, err
	}
	g.relay.start.Do(func() { s.engine.work.Go(func() { s.serveEgress(g) }) })
	return response.GetTimings(), nil
}

// startCold starts a new boot from the session's disk.
func (s *session) startCold(ctx context.Context, stored state.Session, coldReason string, console *os.File) (*vmm.VM, error) {
	e := s.engine
	if err := e.checkAssets(); err != nil {
		return nil, err
	}
	// A boot may outlast an upgrade, and still reads its init from the disk that it started with.
	pins := e.store.Images.NewPins()
	defer pins.Release()
	bootImage, err := pins.Asset(ctx, images.BootAsset, e.assets.Path(assets.Boot))
	if err != nil {
		return nil, err
	}
	return s.startVM(ctx, stored.Disk, vmm.Machine{Console: console, Boot: vmm.Boot{
		ID: rand.Text(), Time: time.Now(), ColdReason: coldReason, Platform: vmm.PlatformOf(e.choice),
		CPUs: stored.CPUs, Memory: stored.Memory, Images: append([]string{bootImage}, stored.Digests()...),
	}})
}

// startVM completes a machine and starts it, with its disk grown to diskSize.
func (s *session) startVM(ctx context.Context, diskSize int64, m vmm.Machine) (_ *vmm.VM, err error) {
	e := s.engine
	m.Dir, m.Kernel, m.Tether, m.Cgroup = s.dir.VM(), e.assets.Path(assets.Kernel), e.store.Tether(), e.config.Cgroup
	if m.Disks, err = s.disks(m.Images); err != nil {
		return nil, err
	}
	if err := s.checkNoVM(); err != nil {
		return nil, err
	}
	if m.Lock, err = s.dir.LockDisk(diskSize); err != nil {
		return nil, err
	}
	defer m.Lock.Close()
	if err := os.MkdirAll(m.Dir, 0o700); err != nil {
		return nil, err
	}
	limit := e.config.BootTimeout
	if m.Saved != nil {
		limit = e.copyLimit(m.Memory)
	}
	ctx, cancel := within(ctx, limit, fmt.Errorf("the VMM did not answer within %v", limit))
	defer cancel()
	vm, err := e.driver.Start(ctx, m)
	if err != nil {
		_ = os.RemoveAll(m.Dir)
	}
	return vm, err
}

// checkNoVM is for a session without a guest. It fails if there is a VM that Open could not adopt,
// and otherwise clears what the last one left.
func (s *session) checkNoVM() error {
	vm, err := vmm.Adopt(s.dir.VM())
	if vm == nil {
		return err
	}
	vm.Release()
	return errkind.Locked.Errorf("the session has a VM that this host did not adopt (process %d); open the host again", vm.PID())
}

// adopt takes over a VM that an earlier host started. One that doesn't answer is put to sleep.
func (s *session) adopt(vm *vmm.VM, stored state.Session) {
	if s.dir.HasMemory() { // a pause got that far, or a restore no further; either way, it has not run since
		vm.Kill()
		<-vm.Done()
		return
	}
	g, err := s.watch(vm, 0)
	if err != nil {
		return
	}
	s.mu.Lock()
	g.woke = true
	begun := make(chan struct{})
	w := s.startWaking(true, func(ctx, _ context.Context) error {
		close(begun)
		if _, err := s.introduce(ctx, g, s.engine.enforceable(stored)); err != nil {
			if failure := s.stop(err); ctx.Err() == nil {
				s.warn(failure)
			}
			return nil // those who wait go on to a cold boot
		}
		s.markReady(g, stored)
		s.emit(eventAdopted, "an earlier host left it running", 0)
		return nil
	})
	s.mu.Unlock()
	// Whoever got the turn first would take a guest that is not ready for one that is ending, and wait for that.
	select {
	case <-begun:
	case <-w.done:
	}
}

// enforceable is for a guest that is up already. Denying it all egress does less harm than ending it.
func (e *Engine) enforceable(stored state.Session) state.Session {
	if e.checkGateway(stored.Egress) != nil {
		stored.Egress = state.Egress{}
	}
	return stored
}

// withConsole adds the console's last lines to an error that they may explain.
func (s *session) withConsole(err error, consoleStart int64) error {
	if _, explained := errkind.Of(err); explained {
		return err
	}
	console, _ := s.dir.Console(consoleStart)
	return fmt.Errorf("%w%s", err, lastLines(console))
}
