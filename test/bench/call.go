package main

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/waxvm/waxvm/host"
)

const (
	// callGap separates timed calls. A model takes seconds between its calls, and this is long enough for both
	// guests to become idle.
	callGap = 70 * time.Millisecond
	// callsPerRound is how many calls are timed in each round, since calls are quick.
	callsPerRound = 12

	trueProgram = "/usr/bin/true"
)

// calls times `true` from the host's request to its result, by each way of running a command in a guest.
func calls(ctx context.Context, b *bench) error {
	return b.withPair(ctx, func(s *host.Session, g *baselineGuest) error {
		ours := timing(func() error { return s.Command(ctx, trueProgram).Run() })
		withID := timing(func() error {
			cmd := s.Command(ctx, trueProgram)
			cmd.ID = rand.Text()
			return cmd.Run()
		})
		if err := b.callsAndFloor(ctx, ours, withID, g); err != nil {
			return err
		}
		return b.callsAndOthers(ctx, ours, g)
	})
}

func (b *bench) callsAndFloor(ctx context.Context, ours, withID side, g *baselineGuest) error {
	bare := timing(func() error { return g.run(ctx, trueProgram) })
	times, err := alternate(b.rounds*callsPerRound, spaced(ours, bare, withID)...)
	if err != nil {
		return err
	}
	call, floor, id := times[0], times[1], times[2]
	b.record("call_ms", call, "`true`, in an idle session")
	b.record("call_p99_ms", samples{call.quantile(0.99)}, "its 99th percentile")
	b.record("call_id_ms", id, "the same with an ID, so on disk before and after")
	b.record("call_id_p99_ms", samples{id.quantile(0.99)}, "its 99th percentile")
	b.record("call_floor_ms", floor, "one RPC in which a plain guest forks and waits for `true`")
	b.record("call_floor_p99_ms", samples{floor.quantile(0.99)}, "its 99th percentile")
	b.record("call_vs_floor", call.over(floor), "target: at most 1.3")

	if times, err = alternate(b.rounds, spaced(backToBack(ours), backToBack(bare))...); err != nil {
		return err
	}
	b.record("call_burst_ms", times[0], "`true`, on average over a run of calls back to back")
	b.record("call_burst_vs_floor", times[0].over(times[1]), "target: at most 1.6")
	return nil
}

func (b *bench) callsAndOthers(ctx context.Context, ours side, g *baselineGuest) error {
	agent, err := g.guestAgent(ctx, trueProgram)
	if err := errors.Join(err, g.Login(ctx)); err != nil {
		return err
	}
	ssh := timing(func() error { return g.SSH(ctx, trueProgram).Run() })
	empty := timing(func() error { return g.run(ctx) })
	times, err := alternate(b.rounds*callsPerRound/4, spaced(ours, agent, ssh, empty)...)
	if err != nil {
		return err
	}
	call, qga, sshd, rpc := times[0], times[1], times[2], times[3]
	b.record("call_rpc_ms", rpc, "an RPC that does nothing, to the plain guest")
	b.record("call_qga_ms", qga, "`true` by qemu-guest-agent, polled without a pause")
	b.record("call_ssh_ms", sshd, "`true` by OpenSSH, over a master connection")
	b.record("call_vs_qga", call.over(qga), "target: at most 0.8")
	b.record("call_vs_ssh", call.over(sshd), "target: under 1")
	return nil
}

// spaced makes each side wait for callGap after it runs. The wait is not timed.
func spaced(sides ...side) []side {
	for i := range sides {
		sides[i] = sides[i].then(func() error {
			time.Sleep(callGap)
			return nil
		})
	}
	return sides
}

// backToBack returns a side that runs another several times without a gap, and reports the mean time.
func backToBack(one side) side {
	return func() (time.Duration, error) {
		began := time.Now()
		for range callsPerRound {
			if _, err := one(); err != nil {
				return 0, err
			}
		}
		return time.Since(began) / callsPerRound, nil
	}
}
