package main

import (
	"context"
	"errors"
	"time"

	"github.com/waxvm/waxvm/host"
)

// coldBoot compares a cold start and a wake with the floor.
func coldBoot(ctx context.Context, b *bench) error {
	bare, err := b.floor(ctx)
	if err != nil {
		return err
	}
	var phases phases
	return b.withSession(ctx, func(sleeper *host.Session) error {
		wakeUp := func() (time.Duration, error) {
			took, err := timed(sleeper.Command(ctx, "true").Run)
			return took, errors.Join(err, sleeper.Sleep(ctx))
		}
		times, err := alternate(b.rounds, b.firstCall(ctx, host.Spec{}, phases.add), wakeUp, bare)
		if err != nil {
			return err
		}
		cold, wake, floor := times[0], times[1], times[2]
		for _, phase := range phases {
			b.Phases = append(b.Phases, figure{Name: phase.Name, Samples: phase.Samples[1:]}) // without the warm-up round
		}
		b.record("floor_ms", floor, "VMM launch to a do-nothing init")
		b.record("cold_ms", cold, "VMM launch to the result of `true`, in a new session")
		b.record("cold_vs_floor", cold.over(floor), "target: at most 1.3")
		b.record("wake_ms", wake, "the same, in a session that was asleep")
		b.record("wake_vs_floor", wake.over(floor), "target: at most 1.3")
		return nil
	})
}

// coldStart times a new session's first call.
func (b *bench) coldStart(ctx context.Context, tools ...host.ToolDisk) side {
	return b.firstCall(ctx, host.Spec{Tools: tools}, func([]host.Timing, time.Duration) {})
}

// firstCall is like coldStart. It also calls note with the steps of each boot and the total time.
func (b *bench) firstCall(ctx context.Context, spec host.Spec, note func([]host.Timing, time.Duration)) side {
	return func() (time.Duration, error) {
		s, err := b.host.Create(ctx, "cold", spec)
		if err != nil {
			return 0, err
		}
		took, err := timed(s.Command(ctx, "true").Run)
		info, infoErr := s.Info(ctx)
		note(info.Timings, took)
		return took, errors.Join(err, infoErr, b.host.Remove(ctx, s.Name()))
	}
}

// phases are the steps of cold starts, in order.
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
