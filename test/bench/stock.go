package main

import (
	"context"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/test/internal/plain"
)

// stockRounds is low because Debian's boot takes many times as long as any other.
const stockRounds = 2

// stockBoot compares a cold start with that of a Debian server, which is what a plain cloud VM gives.
func stockBoot(ctx context.Context, b *bench) error {
	root, err := plain.MakeRoot(ctx, ".")
	if err != nil {
		return err
	}
	debian := plain.Spec{Root: root, OwnKernel: true}
	firstCommand := func() (took time.Duration, err error) {
		err = b.withPlain(ctx, debian, func(g *plain.Guest) error {
			if err := g.Login(ctx); err != nil {
				return err
			}
			err := g.SSH(ctx, "true").Run()
			took = time.Since(g.VM.Launched)
			return err
		})
		syscall.Sync() // so that the other side doesn't pay for this one's writes
		return took, err
	}
	cold, stock, err := interleave(min(b.rounds, stockRounds), b.coldStart(ctx), firstCommand)
	if err != nil {
		return err
	}
	b.record("stock_ms", stock, "VMM launch to the result of `true` over SSH, on Debian's cloud kernel and systemd")
	b.record("cold_vs_stock", cold.over(stock), "a cold start, over that; target: at most 0.1")
	return nil
}
