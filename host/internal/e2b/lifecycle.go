package e2b

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

type connectOptions struct {
	Timeout *seconds
	Memory  *bool // false to boot a paused sandbox from its disk
	size
}

// connect resumes a sandbox that is paused. It never shortens the time of one that is running.
func connect(r request, b *sandbox, options connectOptions) (reply, error) {
	timeout, err := checkTimeout(options.Timeout, 1)
	if err != nil {
		return reply{}, err
	}
	status := http.StatusOK
	err = b.change(r.Context(), func(ctx context.Context) error {
		switch spec := b.info.Spec; {
		case !isRunning(spec):
			status = http.StatusCreated
			if err := b.prepareToResume(ctx, options); err != nil {
				return err
			}
			return b.resume(ctx, timeout)
		case options.differsFrom(spec):
			return wire.Errorf(http.StatusConflict, "a sandbox that is running keeps its size; pause it, and resume it with a reboot")
		case time.Until(spec.Deadline) < timeout.duration():
			return b.update(ctx, func(spec *host.Spec, s *settings) { setDeadline(spec, s, timeout) })
		}
		return nil
	})
	if err != nil {
		return reply{}, err
	}
	granted, err := r.grant(b)
	return reply{status, granted}, err
}

func (s size) differsFrom(spec host.Spec) bool {
	return s.CPUCount != 0 && int(s.CPUCount) != spec.CPUs || s.MemoryMB != 0 && int64(s.MemoryMB)<<20 != spec.Memory
}

func (b *sandbox) prepareToResume(ctx context.Context, options connectOptions) error {
	reboots := isFalse(options.Memory)
	if options.differsFrom(b.info.Spec) {
		if !reboots && b.info.State != host.Asleep {
			return wire.Errorf(http.StatusBadRequest, "saved memory has its size; to change that, resume the sandbox with a reboot")
		}
		err := b.update(ctx, func(spec *host.Spec, _ *settings) {
			spec.CPUs, spec.Memory = cmp.Or(int(options.CPUCount), spec.CPUs), cmp.Or(int64(options.MemoryMB)<<20, spec.Memory)
		})
		if err != nil {
			return err
		}
	}
	if reboots {
		return b.session.Sleep(ctx)
	}
	return nil
}

var errPaused = wire.Errorf(http.StatusConflict, "the sandbox is paused; connect to it to resume it")

func setTimeout(r request, b *sandbox, options struct{ Timeout *seconds }) (reply, error) {
	timeout, err := checkTimeout(options.Timeout, 0)
	if err != nil {
		return reply{}, err
	}
	return noContent, b.change(r.Context(), func(ctx context.Context) error {
		if !isRunning(b.info.Spec) {
			return errPaused
		}
		return b.update(ctx, func(spec *host.Spec, s *settings) { setDeadline(spec, s, timeout) })
	})
}

type pauseOptions struct {
	Memory              *bool // false to keep only the disk
	RequireHealthyGuest bool  // every pause fails unless the guest answers
}

func pause(r request, b *sandbox, options pauseOptions) (reply, error) {
	return noContent, b.change(r.Context(), func(ctx context.Context) error {
		if !isRunning(b.info.Spec) {
			return errPaused
		}
		// If the deadline comes while the memory is being saved, the host must only pause the sandbox too.
		err := b.update(ctx, func(spec *host.Spec, _ *settings) {
			spec.RemoveAtDeadline, spec.OnIdle = false, pausedState(isFalse(options.Memory))
		})
		if err != nil {
			return err
		}
		stop := b.session.Pause
		if isFalse(options.Memory) {
			stop = b.session.Sleep
		}
		if err := stop(ctx); err != nil { // it goes on running, for long enough that its client can try again
			left := max(seconds(time.Until(b.info.Spec.Deadline).Seconds()), 60)
			return errors.Join(err, b.update(ctx, func(spec *host.Spec, s *settings) { setDeadline(spec, s, left) }))
		}
		if err := b.update(ctx, func(spec *host.Spec, _ *settings) { spec.Deadline = time.Now() }); err != nil {
			return err
		}
		return stop(ctx) // a transfer may have woken it again, before the deadline barred that
	})
}

func kill(r request) (reply, error) {
	at, err := r.place()
	if err == nil {
		_, err = open(r.Context(), r.host, at)
	}
	if err == nil || errors.Is(err, host.ErrDamaged) {
		err = r.host.Remove(r.Context(), at.name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = errNoSandbox
	}
	return noContent, err
}
