package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/plain"
)

// idleGuest measures the memory and wake-ups of the operator's processes, in a session that has done some work and
// is now idle.
func idleGuest(ctx context.Context, b *bench) (err error) {
	const settling, window = 8 * time.Second, 30 * time.Second
	assets, err := b.observedAssets(ctx)
	if err != nil {
		return err
	}
	h, err := host.Open(host.Config{Dir: b.stateDir(), Assets: assets, Throwaway: true, Egress: fixture.Gateway()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	s, err := h.Create(ctx, "idle", host.Spec{})
	if err != nil {
		return err
	}
	if err := someWork(ctx, s); err != nil {
		return err
	}
	before, err := b.surveyAfter(ctx, s, settling)
	if err != nil {
		return err
	}
	after, err := b.surveyAfter(ctx, s, window)
	if err != nil {
		return err
	}
	b.record("guest_mib", samples{float64(max(before.pssKiB, after.pssKiB)) / 1024},
		fmt.Sprintf("summed PSS of the operator's %d processes in an idle guest; target: at most 16", after.processes))
	b.record("idle_wakeups_per_s", samples{float64(after.sleeps-before.sleeps) / window.Seconds()},
		"of all their threads, over 30 s; target: at most 1")
	return nil
}

// someWork makes the init run most of its code and fill its buffers.
func someWork(ctx context.Context, s *host.Session) error {
	cmd := s.Command(ctx, "true")
	cmd.ID = "first"
	return errors.Join(cmd.Run(), s.WriteFile(ctx, "/root/file", make([]byte, 16<<20), 0o644), readStdout(ctx, s, 32))
}

// observedAssets returns a directory of assets whose boot disk starts test/bench/internal/observer beside the init.
func (b *bench) observedAssets(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp(b.scratch, "observed-")
	if err != nil {
		return "", err
	}
	if err := errors.Join(
		fixture.LinkAssets(dir, b.assets, "boot.img"),
		fixture.Build(ctx, filepath.Join(dir, "observer"), "test/bench/internal/observer"),
	); err != nil {
		return "", err
	}
	const script = `rootfs/stock/boot "$0/observer" bin/obj/waxvm-tenant bin/obj/waxvm-ssh >"$0/boot.tar" &&
		tar -rf "$0/boot.tar" -C bin/obj waxvm-init && bin/obj/mkdisk "$0/boot.img" "$0/boot.tar"`
	if output, err := exec.CommandContext(ctx, "sh", "-c", script, dir).CombinedOutput(); err != nil {
		return "", fmt.Errorf("make the boot disk: %w: %s", err, output)
	}
	return dir, nil
}

// A survey is the observer's report on the operator's processes.
type survey struct{ processes, pssKiB, sleeps int }

func (b *bench) surveyAfter(ctx context.Context, s *host.Session, delay time.Duration) (found survey, _ error) {
	const observerPort = 3100
	select {
	case <-ctx.Done():
		return found, ctx.Err()
	case <-time.After(delay):
	}
	socket, err := b.sessionFile(s, "vm/vsock.sock")
	if err != nil {
		return found, err
	}
	conn, err := plain.DialVsock(socket, observerPort)
	if err != nil {
		return found, err
	}
	defer conn.Close()
	if _, err = fmt.Fscanln(conn, &found.processes, &found.pssKiB, &found.sleeps); err == nil && found.sleeps == 0 {
		err = errors.New("the observer saw no process")
	}
	return found, err
}
