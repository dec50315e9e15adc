package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
)

const oldCalls = 100_000

// aged compares a wake and a call in a session that has made many calls with the same in a new session.
func aged(ctx context.Context, b *bench) error {
	wakeAndCall := func(s *host.Session) side {
		return func() (time.Duration, error) {
			cmd := s.Command(ctx, "true")
			cmd.ID = rand.Text()
			took, err := timed(cmd.Run)
			return took, errors.Join(err, s.Sleep(ctx))
		}
	}
	return b.withSession(ctx, func(old *host.Session) error {
		if err := b.age(ctx, old); err != nil {
			return err
		}
		return b.withSession(ctx, func(young *host.Session) error {
			aged, fresh, err := interleave(b.rounds, wakeAndCall(old), wakeAndCall(young))
			if err != nil {
				return err
			}
			b.record("aged_ms", aged, "a wake and a call with an ID, after 100,000 such calls")
			b.record("fresh_ms", fresh, "the same, after next to none")
			b.record("aged_vs_fresh", aged.over(fresh), "lower is better")
			return nil
		})
	})
}

// age puts the records of old calls on the disk of a session that has never booted, and leaves it asleep.
func (b *bench) age(ctx context.Context, s *host.Session) error {
	records, err := os.MkdirTemp("/dev/shm", "waxvm-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(records)
	disk, err := b.sessionFile(s, "disk.img")
	if err != nil {
		return err
	}
	// Only the guest's own package can write records, so a benchmark in that package writes them.
	write := exec.CommandContext(ctx, "go", "test", "./guest/internal/records", "-run=^$", "-bench=^BenchmarkRecordCall$",
		fmt.Sprintf("-benchtime=%dx", oldCalls), "-keep-records="+records)
	debugfs, err := exec.LookPath("debugfs")
	if err != nil {
		debugfs = "/usr/sbin/debugfs"
	}
	put := exec.CommandContext(ctx, debugfs, "-w", "-f", "-", disk)
	put.Dir = records
	put.Stdin = strings.NewReader("mkdir records\ncd records\nwrite calls.db calls.db\nwrite output output\n")
	for _, cmd := range []*exec.Cmd{write, put} {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd.Path, err, output)
		}
	}
	return errors.Join(checkAged(ctx, s), s.Sleep(ctx))
}

// checkAged confirms that the guest lists the old calls and can replay the last. This is needed because debugfs
// exits with 0 even when it fails.
func checkAged(ctx context.Context, s *host.Session) error {
	var (
		count int
		last  host.Call
	)
	for call, err := range s.Calls(ctx) {
		if err != nil {
			return err
		}
		count++
		last = call
	}
	if count != oldCalls {
		return fmt.Errorf("the aged session has %d calls, not %d", count, oldCalls)
	}
	_, err := s.Attach(ctx, last.ID).Output()
	return err
}
