package main

import (
	"context"
	"syscall"
	"time"
)

// stockRounds is low because Debian's boot takes many times as long as any other.
const stockRounds = 2

// stockBoot compares a cold start with that of a Debian server, which is what a plain cloud VM gives.
func stockBoot(ctx context.Context, b *bench) error {
	root, err := makePlainRoot(ctx)
	if err != nil {
		return err
	}
	debian := plainSpec{root: root, ownKernel: true}
	firstCommand := func() (took time.Duration, err error) {
		err = b.withPlain(ctx, debian, func(g *plainGuest) error {
			if err := g.login(ctx); err != nil {
				return err
			}
			err := g.ssh(ctx, "true").Run()
			took = time.Since(g.vm.Launched)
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
