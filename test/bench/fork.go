package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

// forks times a fork of a running session's disk with 100 MB written, and with 1 GB. It also measures how long each
// fork keeps its source from writing.
func forks(ctx context.Context, b *bench) error {
	return b.withForkSource(ctx, 100, func(small *forkSource) error {
		return b.withForkSource(ctx, 1000, func(large *forkSource) error {
			smallTimes, largeTimes, err := interleave(b.rounds, b.fork(ctx, small), b.fork(ctx, large))
			if err != nil {
				return err
			}
			smallStalls, largeStalls := small.stalls[1:], large.stalls[1:] // without the warm-up round
			b.record("fork_100m_ms", smallTimes, "a fork of a running session's disk with 100 MB written, on "+fileSystemOf(b.scratch))
			b.record("fork_1g_ms", largeTimes, "the same with 1 GB")
			b.record("fork_1g_vs_100m", largeTimes.over(smallTimes), "1 means that it doesn't grow, and 10 is linear")
			b.record("fork_stall_100m_ms", smallStalls, "the longest that a write in the source waits during that fork, with 100 MB")
			b.record("fork_stall_1g_ms", largeStalls, "the same with 1 GB")
			b.record("fork_stall_1g_vs_100m", largeStalls.over(smallStalls), "1 means that it doesn't grow")
			b.record("fork_stall_vs_fork", largeStalls.over(largeTimes), "the stall over the whole fork, with 1 GB; lower is better")
			return nil
		})
	})
}

// stallMeter is a program for the guest. For each line of input, it writes to a file every 5 ms until the next line.
// It then prints the longest time between two writes, in milliseconds.
const stallMeter = `
import os, select, time
file = os.open("/root/meter", os.O_WRONLY | os.O_CREAT)
while os.read(0, 1):
    print(0, flush=True)
    longest, last, ended = 0, time.monotonic(), False
    while not ended:
        ended = select.select([0], [], [], 0.005)[0]
        os.pwrite(file, b"x", 0)
        now = time.monotonic()
        longest, last = max(longest, now - last), now
    os.read(0, 1)
    print(longest * 1000, flush=True)
`

// A forkSource is a session that runs stallMeter.
type forkSource struct {
	*host.Session
	toMeter   io.Writer
	fromMeter *bufio.Reader
	stalls    samples
}

// withForkSource calls use with a new session that has written a number of megabytes, in files of 1 MB.
func (b *bench) withForkSource(ctx context.Context, megabytes int, use func(*forkSource) error) error {
	const write = `
import os, sys
data = os.urandom(1000000)
for n in range(int(sys.argv[1])):
    with open(f"/root/{n}", "wb") as file:
        file.write(data)
os.sync()
`
	return b.withSession(ctx, func(s *host.Session) error {
		if err := s.Command(ctx, "python3", "-Sc", write, fmt.Sprint(megabytes)).Run(); err != nil {
			return err
		}
		meter := s.Command(ctx, "python3", "-Sc", stallMeter)
		input, inputErr := meter.StdinPipe()
		output, outputErr := meter.StdoutPipe()
		if err := errors.Join(inputErr, outputErr, meter.Start()); err != nil {
			return err
		}
		return errors.Join(use(&forkSource{Session: s, toMeter: input, fromMeter: bufio.NewReader(output)}), input.Close(), meter.Wait())
	})
}

// toggleMeter starts or stops the meter, and returns the number that it prints.
func (s *forkSource) toggleMeter() (printed float64, _ error) {
	if _, err := fmt.Fprintln(s.toMeter); err != nil {
		return 0, err
	}
	_, err := fmt.Fscanln(s.fromMeter, &printed)
	return printed, err
}

// fork returns the side that forks a source once, and adds to the source's stalls.
func (b *bench) fork(ctx context.Context, source *forkSource) side {
	return func() (time.Duration, error) {
		if _, err := source.toggleMeter(); err != nil {
			return 0, err
		}
		took, err := timed(func() error {
			_, err := source.Fork(ctx, host.SnapshotOptions{}, "fork")
			return err
		})
		if err != nil {
			return 0, err
		}
		stall, err := source.toggleMeter()
		source.stalls = append(source.stalls, stall)
		return took, errors.Join(err, b.host.Remove(ctx, "fork"))
	}
}

func fileSystemOf(path string) string {
	var stats unix.Statfs_t
	_ = unix.Statfs(path, &stats)
	switch stats.Type {
	case unix.EXT4_SUPER_MAGIC:
		return "ext4"
	case unix.XFS_SUPER_MAGIC:
		return "XFS"
	case unix.BTRFS_SUPER_MAGIC:
		return "Btrfs"
	case unix.TMPFS_MAGIC:
		return "tmpfs"
	default:
		return fmt.Sprintf("a file system of type %#x", stats.Type)
	}
}
