package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/plain"
)

// starts compares the ways in which a session can start with the floor.
func starts(ctx context.Context, b *bench) (err error) {
	bare, err := b.floor(ctx)
	if err != nil {
		return err
	}
	usual, err := b.openHost(host.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, usual.Close()) }()
	warm, err := b.openHost(host.Config{Warm: 1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, warm.Close()) }()
	sleeper, err := usual.Create(ctx, "sleeper", host.Spec{})
	if err != nil {
		return err
	}
	wakeUp := func() (time.Duration, error) {
		took, err := timed(sleeper.Command(ctx, "true").Run)
		return took, errors.Join(err, checkStart(ctx, sleeper, fromSaved), sleeper.Sleep(ctx))
	}
	startWarm := func() (time.Duration, error) {
		took, err := firstCall(ctx, warm, host.Spec{}, fromWarm, nil)()
		return took, errors.Join(err, awaitWarm(ctx, warm)) // so that the refill slows no other side
	}
	if err := awaitWarm(ctx, warm); err != nil {
		return err
	}
	var phases phases
	times, err := alternate(b.rounds,
		firstCall(ctx, usual, host.Spec{}, fromSaved, &phases), wakeUp, startWarm, b.coldStart(ctx), bare)
	if err != nil {
		return err
	}
	start, wake, warmStart, cold, floor := times[0], times[1], times[2], times[3], times[4]
	b.Phases = phases
	b.record("floor_ms", floor, "VMM launch to a do-nothing init")
	b.record("start_ms", start, "a new session's first call, to the result of `true`")
	b.record("start_vs_floor", start.over(floor), "target: at most 1.0")
	b.record("wake_ms", wake, "the same, in a session that was asleep")
	b.record("wake_vs_floor", wake.over(floor), "target: at most 1.0")
	b.record("warm_ms", warmStart, "the same, in a new session that takes a warm VM")
	b.record("warm_vs_floor", warmStart.over(floor), "target: at most 0.5")
	b.record("cold_ms", cold, "the same, by a true boot")
	b.record("cold_vs_floor", cold.over(floor), "lower is better")
	return nil
}

// These steps of a start tell which kind it was.
const (
	fromSaved = "restore a blank VM"
	fromWarm  = "take a warm VM"
	fromBoot  = "start the VMM and the kernel"
)

// checkStart fails unless a session's start had the step.
func checkStart(ctx context.Context, s *host.Session, step string) error {
	info, err := s.Info(ctx)
	if err == nil && !slices.ContainsFunc(info.Timings, func(t host.Timing) bool { return t.Step == step }) {
		err = fmt.Errorf("the session's start lacks the step %q: %v", step, info.Timings)
	}
	return err
}

// awaitWarm waits until a host has a warm VM.
func awaitWarm(ctx context.Context, h *host.Host) error {
	ctx, cancel := context.WithTimeout(ctx, plain.Timeout)
	defer cancel()
	for {
		if load, err := h.Load(ctx); err != nil || load.Warm > 0 {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// coldStart times a new session's first call, by a true boot.
func (b *bench) coldStart(ctx context.Context, tools ...host.ToolDisk) side {
	return firstCall(ctx, b.host, host.Spec{Tools: tools}, fromBoot, nil)
}

// firstCall times the first call of a new session, whose start must have the step.
// Unless steps is nil, it gets those of each start but the first, which warms the caches.
func firstCall(ctx context.Context, h *host.Host, spec host.Spec, step string, steps *phases) side {
	var starts int
	return func() (time.Duration, error) {
		s, err := h.Create(ctx, "new", spec)
		if err != nil {
			return 0, err
		}
		took, err := timed(s.Command(ctx, "true").Run)
		info, infoErr := s.Info(ctx)
		if starts++; steps != nil && starts > 1 {
			steps.add(info.Timings, took)
		}
		return took, errors.Join(err, infoErr, checkStart(ctx, s, step), h.Remove(ctx, s.Name()))
	}
}

// phases are the steps of starts, in order.
type phases []figure

func (p *phases) add(timings []host.Timing, total time.Duration) {
	for _, timing := range timings {
		total -= timing.Took
	}
	for i, timing := range append(timings, host.Timing{Step: "run the command", Took: total}) {
		if i == len(*p) {
			*p = append(*p, figure{Name: timing.Step})
		}
		(*p)[i].Samples = append((*p)[i].Samples, milliseconds(timing.Took))
	}
}
