package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host"
)

// restore compares the resume of a paused session with a cold start.
func restore(ctx context.Context, b *bench) error {
	return b.withSession(ctx, func(s *host.Session) error {
		resume := func() (time.Duration, error) {
			took, err := timed(s.Command(ctx, "true").Run)
			return took, errors.Join(err, checkRestored(ctx, s), s.Pause(ctx))
		}
		if _, err := resume(); err != nil {
			return err
		}
		times, err := alternate(b.rounds, resume, b.coldStart(ctx))
		if err != nil {
			return err
		}
		b.record("restore_ms", times[0], "a paused session's resume, to the result of `true`")
		b.record("restore_vs_cold", times[0].over(times[1]), "target: at most 0.2")
		return nil
	})
}

func checkRestored(ctx context.Context, s *host.Session) error {
	info, err := s.Info(ctx)
	if err == nil && info.VM.ColdReason != "" {
		err = errors.New("the session was not restored: " + info.VM.ColdReason)
	}
	return err
}

// pausedBytes compares the size of a guest's saved memory with the memory that it uses, first after a boot and
// then after some work.
func pausedBytes(ctx context.Context, b *bench) error {
	s, err := b.host.Create(ctx, "paused", host.Spec{Memory: 2 << 30, IdleTimeout: -1})
	if err != nil {
		return err
	}
	measure := func(name, script, what string) error {
		var total, free float64
		printed, err := s.Command(ctx, "sh", "-c", script+"; head -n2 /proc/meminfo").Output()
		if err == nil {
			_, err = fmt.Sscanf(string(printed), "MemTotal: %f kB\nMemFree: %f", &total, &free)
		}
		if err != nil {
			return err
		}
		// A snapshot of a paused session shares its files, and reports their size.
		if err := errors.Join(s.Pause(ctx), s.Snapshot(ctx, name, host.SnapshotOptions{WithMemory: true})); err != nil {
			return err
		}
		snapshot, err := b.host.Snapshot(ctx, name)
		used := (total - free) * 1024
		b.record(name, samples{float64(snapshot.Memory) / used}, fmt.Sprintf("%d MiB saved of %.0f in use, %s", snapshot.Memory>>20, used/(1<<20), what))
		return errors.Join(err, b.host.RemoveSnapshot(ctx, name))
	}
	const work = `python3 -c 'b"x" * (1 << 30)'
		setsid -f python3 -uc 'import signal; kept = b"x" * (128 << 20); print(); signal.pause()' | head -n1 >/dev/null`
	return errors.Join(
		measure("paused_idle_bytes_vs_used", "true", "in a 2 GiB guest that has only booted"),
		measure("paused_bytes_vs_used", work, "once it holds 128 MiB and has just freed 1 GiB; target: at most 1.5"),
		b.host.Remove(ctx, s.Name()))
}
