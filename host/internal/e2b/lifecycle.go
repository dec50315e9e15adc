package e2b

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"slices"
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
	status, ctx := http.StatusOK, r.Context()
	timeout, err := timeoutOr(options.Timeout, defaultTimeout)
	if !isRunning(b.info.Spec) && err == nil {
		status, err = http.StatusCreated, b.prepareToResume(ctx, options)
	} else if options.differsFrom(b.info.Spec) {
		err = wire.Errorf(http.StatusConflict, "a sandbox that is running keeps its size; pause it, and resume it with a reboot")
	}
	if err == nil {
		err = b.resume(context.WithoutCancel(ctx), timeout) // a sandbox that has woken must get its deadline
	}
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

// updateIfRunning is update for a change that a paused sandbox must not get.
func (b *sandbox) updateIfRunning(ctx context.Context, change func(*host.Spec, *settings)) error {
	var refusal error
	err := b.update(ctx, func(spec *host.Spec, s *settings) {
		if refusal = errPaused; isRunning(*spec) {
			refusal = nil
			change(spec, s)
		}
	})
	return cmp.Or(err, refusal)
}

func setTimeout(r request, b *sandbox, options struct{ Timeout *seconds }) (reply, error) {
	timeout, err := timeoutOr(options.Timeout, defaultTimeout)
	if err != nil {
		return reply{}, err
	}
	return noContent, b.updateIfRunning(r.Context(), func(spec *host.Spec, s *settings) { setDeadline(spec, s, timeout) })
}

type pauseOptions struct {
	Memory              *bool // false to keep only the disk
	RequireHealthyGuest bool  // every pause fails unless the guest answers
}

// pause takes the deadline away first, so that the host can't remove the sandbox while its memory is being saved.
func pause(r request, b *sandbox, options pauseOptions) (reply, error) {
	ctx := context.WithoutCancel(r.Context())
	var deadline time.Time
	err := b.updateIfRunning(ctx, func(spec *host.Spec, s *settings) {
		deadline, spec.Deadline, s.Paused = spec.Deadline, time.Time{}, time.Now().UTC()
	})
	if err != nil {
		return reply{}, err
	}
	if isFalse(options.Memory) {
		return noContent, b.session.Sleep(ctx)
	}
	if err = b.session.Pause(ctx); err != nil && !errors.Is(err, host.ErrLowDisk) { // it is still awake, so it goes on running
		// A deadline that has passed meanwhile would remove it before its client could try again.
		deadline = slices.MaxFunc([]time.Time{deadline, time.Now().Add(time.Minute)}, time.Time.Compare)
		err = errors.Join(err, b.update(ctx, func(spec *host.Spec, _ *settings) { spec.Deadline = deadline }))
	}
	return noContent, err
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
