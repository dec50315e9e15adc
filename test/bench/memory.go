package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strings"

	"github.com/waxvm/waxvm/host"
)

const smallMiB, largeMiB = 32, 256

// memory compares the peak memory of this process, which is the host, during a small transfer and a large one.
func memory(ctx context.Context, b *bench) error {
	return b.withSession(ctx, func(s *host.Session) error {
		if err := b.comparePeaks("memory", "a call's stdout", func(mib int) error { return readStdout(ctx, s, mib) }); err != nil {
			return err
		}
		return b.comparePeaks("file_memory", "a file, in and out", func(mib int) error { return copyInAndOut(ctx, s, mib) })
	})
}

func copyInAndOut(ctx context.Context, s *host.Session, mib int) error {
	const path = "/root/file"
	size := int64(mib) << 20
	if err := s.WriteFileFrom(ctx, path, io.LimitReader(rand.NewChaCha8([32]byte{}), size), 0o644); err != nil {
		return err
	}
	file, err := s.Open(ctx, path)
	if err != nil {
		return err
	}
	defer file.Close()
	n, err := io.Copy(io.Discard, file)
	if err == nil && n != size {
		err = fmt.Errorf("read back %d bytes of %d MiB", n, mib)
	}
	return err
}

func (b *bench) comparePeaks(name, what string, move func(mib int) error) error {
	peaks := map[int]samples{}
	for range b.rounds {
		for _, mib := range []int{smallMiB, largeMiB} {
			peak, err := peakMiB(func() error { return move(mib) })
			if err != nil {
				return err
			}
			peaks[mib] = append(peaks[mib], peak)
		}
	}
	b.record(name+"_small_mib", peaks[smallMiB], fmt.Sprintf("the host's peak resident memory over %d MiB of %s", smallMiB, what))
	b.record(name+"_large_mib", peaks[largeMiB], fmt.Sprintf("the same over %d MiB", largeMiB))
	b.record(name+"_large_vs_small", peaks[largeMiB].over(peaks[smallMiB]), "1 means that it doesn't grow")
	return nil
}

// peakMiB returns this process's peak resident memory while do runs.
func peakMiB(do func() error) (float64, error) {
	const resetPeak = "5"
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0); err != nil {
		return 0, err
	}
	if err := do(); err != nil {
		return 0, err
	}
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	var kib float64
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &kib)
	return kib / 1024, err
}
