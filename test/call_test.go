//go:build linux

package test

import (
	"errors"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

// overlap calls do count times, width of them at once, or until the test has failed.
func overlap(t *testing.T, count, width int, do func()) {
	var running sync.WaitGroup
	for lane := range width {
		running.Go(func() {
			for i := lane; i < count && !t.Failed(); i += width {
				do()
			}
		})
	}
	running.Wait()
}

func TestCallTellsExitsFromSignals(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		for text, want := range map[string]ending{
			"exit 1":        {host.Exited, 1, 0},
			"exit 127":      {host.Exited, 127, 0},
			"exit 143":      {host.Exited, 143, 0},
			"exit 255":      {host.Exited, 255, 0},
			"kill -TERM $$": {host.Signaled, -1, syscall.SIGTERM},
			"kill -9 $$":    {host.Signaled, -1, syscall.SIGKILL},
			"kill -PIPE $$": {host.Signaled, -1, syscall.SIGPIPE},
			"kill -INT $$":  {host.Signaled, -1, syscall.SIGINT},
			"kill -HUP $$":  {host.Signaled, -1, syscall.SIGHUP},
		} {
			cmd := script(t, s, text)
			wantEnding(t, cmd, cmd.Run(), want)
		}
	})
}

func TestCallResultCountsWhatWasUsed(t *testing.T) {
	// The work is a child's, since a result counts every process of its call.
	cmd := script(t, sharedSession(t), `printf 12345; printf 123 >&2
		perl -e '$size = 32 << 20; $memory = "x" x $size; 1 until (times)[0] >= 0.2'; sleep 0.1`)
	began := time.Now()
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
	r, elapsed := cmd.Result, time.Since(began)
	if !r.Success() || r.Signal != 0 || r.OOMKills != 0 || r.StdoutBytes != 5 || r.StderrBytes != 3 {
		t.Errorf("got %#v, want a success with 5 bytes on stdout and 3 on stderr", r)
	}
	if r.WallTime < 200*time.Millisecond || r.WallTime > elapsed {
		t.Errorf("wall time is %v, want from 200ms to %v", r.WallTime, elapsed)
	}
	if r.CPUTime < 190*time.Millisecond || r.CPUTime > elapsed {
		t.Errorf("CPU time is %v, want from 190ms to %v", r.CPUTime, elapsed)
	}
	if r.PeakMemory < 32<<20 || r.PeakMemory > 128<<20 {
		t.Errorf("peak memory is %d, want from 32 to 128 MiB", r.PeakMemory)
	}
}

func TestCallKeepsItsStatusFromTheReaper(t *testing.T) { raceWithReaper(t, 48) }

func raceWithReaper(t *testing.T, calls int) {
	s := sharedSession(t)
	overlap(t, calls, 16, func() {
		_, err := script(t, s, "(true &); exit 7").Output()
		if exit, ok := errors.AsType[*host.ExitError](err); !ok || exit.ExitCode != 7 || len(exit.Stderr) > 0 {
			t.Errorf("got %v (%#v), want exit 7 and no stderr", err, err)
		}
	})
}

func TestCallOrphansAreReaped(t *testing.T) {
	// The pipe ends when the last orphan does, and a process has its entry in /proc until it is reaped.
	expect(t, sharedSession(t), `
		orphans=$(for i in $(seq 200); do (sleep 0.1 & echo $!); done)
		for pid in $orphans; do while [ -e /proc/$pid ]; do sleep 0.01; done; done
		while grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.01; done
		echo $orphans | wc -w`, "200\n")
}

func TestCallIsUsedOnce(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		cmd := script(t, s, "echo ran >>log; cat log")
		cmd.Dir = guestTemp(t, s)
		if cmd.Wait() == nil || cmd.Kill() == nil {
			t.Error("Wait or Kill succeeded before Start")
		}
		output(t, cmd)
		if cmd.Start() == nil || cmd.Run() == nil || cmd.Wait() == nil {
			t.Error("Start, Run or Wait succeeded a second time")
		}
		expect(t, s, "cat "+cmd.Dir+"/log", "ran\n")
	})
}
