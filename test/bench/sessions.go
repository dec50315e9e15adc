package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host"
)

// manySessions compares the time to open a host and make a call, with 2,000 stored sessions and with 200.
func manySessions(ctx context.Context, b *bench) error {
	var sides []side
	for _, count := range []int{2000, 200} {
		config := host.Config{Dir: filepath.Join(b.scratch, fmt.Sprint("sessions-", count)), Assets: b.assets}
		defer os.RemoveAll(config.Dir)
		if err := populate(ctx, config, count); err != nil {
			return err
		}
		sides = append(sides, func() (time.Duration, error) { return openListAndCall(ctx, config, count) })
	}
	times, err := alternate(b.rounds, sides...)
	if err != nil {
		return err
	}
	b.record("open_2000_sessions_ms", times[0], "`Open`, a list, and a call that wakes one of 2,000 sleeping sessions")
	b.record("open_10x_sessions", times[0].over(times[1]), "that, over the same with 200; target: at most 10")
	return nil
}

func populate(ctx context.Context, config host.Config, count int) error {
	h, err := host.Open(config)
	if err != nil {
		return err
	}
	for i := 0; i < count && err == nil; i++ {
		_, err = h.Create(ctx, fmt.Sprint("s", i), host.Spec{Disk: 256 << 20})
	}
	return errors.Join(err, h.Close())
}

func openListAndCall(ctx context.Context, config host.Config, count int) (time.Duration, error) {
	began := time.Now()
	h, err := host.Open(config)
	if err != nil {
		return 0, err
	}
	defer h.Close()
	if all, err := h.List(ctx); len(all) != count {
		return 0, errors.Join(fmt.Errorf("%d of %d sessions are listed", len(all), count), err)
	}
	s, err := h.Session(ctx, "s0")
	if err != nil {
		return 0, err
	}
	err = s.Command(ctx, "true").Run()
	took := time.Since(began)
	return took, errors.Join(err, s.Sleep(context.WithoutCancel(ctx)))
}
