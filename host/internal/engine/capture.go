//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A capture is a session as it was at one moment, in a scratch directory.
type capture struct {
	dir    state.Dir
	stored state.Session
}

// withCapture lends use a capture of the session, which carries on meanwhile.
func (s *session) withCapture(ctx context.Context, withMemory bool, use func(capture) error) error {
	if err := s.engine.checkRoom(0); err != nil {
		return err
	}
	store := s.engine.store
	scratch, err := store.Sessions.Scratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	pins := store.Images.NewPins()
	defer pins.Release()
	c := capture{dir: scratch}
	if err := s.inTurn(ctx, func() (err error) {
		if c.stored, err = s.dir.Load(); err != nil {
			return err
		}
		if err := s.copyInto(ctx, scratch, c.stored, withMemory); err != nil {
			return err
		}
		digests, err := s.dir.Images()
		return errors.Join(err, pins.Digests(digests), scratch.CopySecrets(s.dir, c.stored.Egress))
	}); err != nil {
		return err
	}
	return use(c)
}

// copyInto copies the session's disk, and its memory if asked to. It wakes the session only if that has none to copy.
func (s *session) copyInto(ctx context.Context, scratch state.Dir, stored state.Session, withMemory bool) error {
	_, err := s.dir.Memory()
	if withMemory && err != nil {
		if err := s.wake(ctx, ctx); err != nil {
			return err
		}
	}
	copyDisk := func() error { return scratch.CopyDisk(ctx, s.dir, s.engine.promise) }
	switch g := s.readyGuest(); {
	case g != nil && withMemory:
		done, err := s.engine.promise(g.monitor.SaveRoom())
		if err != nil {
			return err
		}
		done = sync.OnceFunc(done)
		defer done()
		return s.whileStopped(g, func() error {
			return scratch.SaveMemory(scratch, g.Boot, func(dir string) (vmm.Saved, error) {
				saved, err := s.save(ctx, g, dir)
				if done(); err != nil {
					return saved, err
				}
				return saved, copyDisk()
			})
		})
	case g != nil:
		return g.whileDiskFrozen(ctx, s.engine.copyLimit(g.Boot.Memory), copyDisk)
	case withMemory && err != nil:
		return errVMDied
	}
	if err := s.recoverDisk(ctx, stored); err != nil {
		return err
	}
	lock, err := s.dir.LockDisk(0)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := copyDisk(); err != nil || !withMemory {
		return err
	}
	return scratch.ShareMemory(s.dir)
}

// whileDiskFrozen calls do while the guest runs on, but writes nothing. The guest has until limit for each answer.
func (g *guest) whileDiskFrozen(ctx context.Context, limit time.Duration, do func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil) // which thaws the disk, as the death of this host would
	answer := func(stream pb.MachineService_FreezeDiskClient) error {
		waiting, stop := within(context.Background(), limit, fmt.Errorf("the guest did not answer within %v", limit))
		defer stop()
		defer context.AfterFunc(waiting, func() { cancel(context.Cause(waiting)) })()
		_, err := stream.Recv()
		return err
	}
	stream, err := g.machine.FreezeDisk(ctx)
	if err == nil {
		err = answer(stream)
	}
	if err == nil {
		if err := do(); err != nil {
			return err
		}
		_ = stream.CloseSend() // the answer tells
		if err = answer(stream); errors.Is(err, io.EOF) {
			return nil
		}
	}
	return cmp.Or(context.Cause(ctx), fmt.Errorf("the guest did not hold its disk still, so try again: %.500s", status.Convert(err).Message()))
}

// clone makes another capture of the same moment, which shares the memory's files and has no secret's value.
// The caller discards it.
func (c capture) clone(ctx context.Context, e *Engine) (_ capture, err error) {
	from := c.dir
	if c.dir, err = e.store.Sessions.Scratch(); err != nil {
		return c, err
	}
	if err := c.dir.CopyDisk(ctx, from, e.promise); err != nil {
		return c, err
	}
	if from.HasMemory() {
		err = c.dir.ShareMemory(from)
	}
	return c, err
}
