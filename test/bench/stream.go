package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/bench/internal/baseline"
)

const streamMiB, uploadMiB = 256, 64

// stream compares a call's stdout with bare copies from a plain guest.
func stream(ctx context.Context, b *bench) error {
	return b.withPair(ctx, func(s *host.Session, g *baselineGuest) error {
		send, sendErr := g.copier(ctx, baseline.PortSend, streamMiB, receiving(streamMiB<<20))
		relay, relayErr := g.copier(ctx, baseline.PortRelay, streamMiB, receiving(streamMiB<<20))
		if err := errors.Join(sendErr, relayErr); err != nil {
			return err
		}
		times, err := alternate(b.rounds, timing(func() error { return readStdout(ctx, s, streamMiB) }), send, relay)
		if err != nil {
			return err
		}
		call, raw, piped := times[0], times[1], times[2]
		b.record("stream_mib_per_s", call.rate(streamMiB), "256 MiB of a call's stdout")
		b.record("raw_mib_per_s", raw.rate(streamMiB), "256 MiB from memory, over a bare vsock connection")
		b.record("piped_mib_per_s", piped.rate(streamMiB), "the same from a process, through a pipe")
		b.record("stream_vs_raw", raw.over(call), "higher is better")
		b.record("stream_vs_piped", piped.over(call), "target: at least 0.85")
		return nil
	})
}

// upload compares WriteFile with bare copies to a plain guest.
func upload(ctx context.Context, b *bench) error {
	content := bytes.Repeat([]byte("x"), uploadMiB<<20)
	return b.withPair(ctx, func(s *host.Session, g *baselineGuest) error {
		sending := func(conn io.ReadWriter) error {
			_, err := conn.Write(content)
			return errors.Join(err, receiving(1)(conn))
		}
		store, storeErr := g.copier(ctx, baseline.PortStore, uploadMiB, sending)
		discard, discardErr := g.copier(ctx, baseline.PortDiscard, uploadMiB, sending)
		if err := errors.Join(storeErr, discardErr); err != nil {
			return err
		}
		write := timing(func() error { return s.WriteFile(ctx, baseline.Stored, content, 0o644) })
		times, err := alternate(b.rounds,
			write.then(func() error { return s.Remove(ctx, baseline.Stored) }),
			store.then(func() error { return g.run(ctx, "/bin/rm", baseline.Stored) }),
			discard)
		if err != nil {
			return err
		}
		file, raw, dropped := times[0], times[1], times[2]
		b.record("upload_mib_per_s", file.rate(uploadMiB), "WriteFile of 64 MiB, until it is on disk")
		b.record("upload_raw_mib_per_s", raw.rate(uploadMiB), "the same, by a bare copy from vsock to a file")
		b.record("upload_dropped_mib_per_s", dropped.rate(uploadMiB), "a bare copy from vsock that keeps nothing")
		b.record("upload_vs_raw", raw.over(file), "target: at least 0.8")
		return nil
	})
}

// copier returns a side that asks a port of the guest to transfer mib MiB, and then calls hostSide to send or
// receive them.
func (g *baselineGuest) copier(ctx context.Context, port int, mib int64, hostSide func(io.ReadWriter) error) (side, error) {
	conn, err := g.Dial(ctx, port)
	return timing(func() error { return errors.Join(binary.Write(conn, binary.LittleEndian, mib), hostSide(conn)) }), err
}

func receiving(count int) func(io.ReadWriter) error {
	buffer := make([]byte, min(count, 1<<20))
	return func(conn io.ReadWriter) (err error) {
		for left := count; left > 0 && err == nil; left -= len(buffer) {
			_, err = io.ReadFull(conn, buffer)
		}
		return err
	}
}

func readStdout(ctx context.Context, s *host.Session, mib int) error {
	var received byteCount
	args := baseline.WriteCommand(mib)
	cmd := s.Command(ctx, args[0], args[1:]...)
	cmd.Stdout = &received
	err := cmd.Run()
	if err == nil && received != byteCount(mib)<<20 {
		err = fmt.Errorf("received %d bytes of %d MiB", received, mib)
	}
	return err
}

type byteCount int64

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}
