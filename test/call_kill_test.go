//go:build linux

package test

import (
	"context"
	"errors"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

var killed = ending{host.Signaled, -1, syscall.SIGKILL}

// lockHolder returns a call that starts a daemon, prints "held" and goes on to a script. The daemon
// leaves the call's session and process group, and holds a lock for as long as it lives.
func lockHolder(ctx context.Context, t *testing.T, s *host.Session, then string) *host.Cmd {
	t.Helper()
	cmd := s.Command(ctx, "sh", "-c", `setsid -f flock lock sh -c 'echo held; exec sleep 600' | head -n1; `+then)
	cmd.Dir = guestTemp(t, s)
	return cmd
}

// wantLock checks that a lockHolder's lock is "held" or "free".
func wantLock(t *testing.T, s *host.Session, holder *host.Cmd, want string) {
	t.Helper()
	expect(t, s, "flock -n "+holder.Dir+"/lock printf free || printf held", want)
}

// awaitUnlock returns once a lockHolder's daemon is dead.
func awaitUnlock(t *testing.T, s *host.Session, holder *host.Cmd) {
	t.Helper()
	output(t, s.Command(testContext(t), "flock", holder.Dir+"/lock", "true"))
}

func TestCallEndsWithItsMainProcess(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		cmd := script(t, s, "sleep 600 & echo hi")
		if got := output(t, cmd); got != "hi\n" {
			t.Errorf("got %q, want hi", got)
		}
		if err := cmd.Kill(); err != nil {
			t.Error(err)
		}
	})
}

func TestCallLeftoversOutliveIt(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		ctx, cancel := context.WithCancel(testContext(t))
		defer cancel()
		// The job writes more than a pipe holds, and opens its report first so that its death would show.
		cmd := s.Command(ctx, "sh", "-c", "mkfifo go bg; (exec 3>bg; read -r _ <go; echo late && seq 200000 && seq 200000 >&2 && echo ok >&3) &")
		cmd.Dir = guestTemp(t, s)
		if got := output(t, cmd); got != "" {
			t.Errorf("got %q, want no output", got)
		}
		cancel()
		expect(t, s, "cd "+cmd.Dir+"; exec <bg; echo >go; cat", "ok\n")
	})
}

func TestCallTimeoutTakesEveryProcess(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		// On a busy machine the time can run out before there is a daemon, which would prove nothing.
		for timeout := time.Second; ; timeout *= 2 {
			cmd := lockHolder(testContext(t), t, s, "trap '' TERM; sleep 600")
			cmd.Timeout = timeout
			r := try(t, cmd)
			wantEnding(t, cmd, r.err, ending{host.TimedOut, -1, syscall.SIGKILL})
			wantLock(t, s, cmd, "free")
			if r.stdout == "held\n" {
				return
			}
		}
	})
}

func TestTimeoutEndsWithItsCall(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		for timeout := time.Second; ; timeout *= 2 {
			cmd := lockHolder(testContext(t), t, s, "")
			cmd.Timeout = timeout
			if !try(t, cmd).Success() {
				continue
			}
			later := script(t, s, "sleep 600") // whose timeout comes after the first would have
			if later.Timeout = timeout; try(t, later).Outcome != host.TimedOut {
				t.Fatalf("got %v", later.Result)
			}
			wantLock(t, s, cmd, "held")
			must(t, cmd.Kill())
			wantLock(t, s, cmd, "free")
			return
		}
	})
}

func TestCallTimesOutWhileStarting(t *testing.T) {
	cmd := sharedSession(t).Command(testContext(t), "sleep", "600")
	cmd.Timeout = time.Nanosecond
	wantEnding(t, cmd, cmd.Run(), ending{host.TimedOut, -1, syscall.SIGKILL})
}

func TestCallKillTakesEveryProcess(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		cmd := lockHolder(testContext(t), t, s, "sleep 600")
		wantNext(t, startReading(t, cmd), "held\n")
		wantLock(t, s, cmd, "held")
		if err := cmd.Kill(); err != nil {
			t.Fatal(err)
		}
		wantLock(t, s, cmd, "free")
		wantEnding(t, cmd, cmd.Wait(), killed)
	})
}

func TestCallKillTakesLeftovers(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		cmd := lockHolder(testContext(t), t, s, "")
		output(t, cmd)
		wantLock(t, s, cmd, "held")
		if err := cmd.Kill(); err != nil {
			t.Fatal(err)
		}
		wantLock(t, s, cmd, "free")
		if err := cmd.Kill(); err != nil {
			t.Errorf("killing what is dead: %v", err)
		}
	})
}

func TestCallSignalReachesItsProcessGroup(t *testing.T) {
	// The shell runs its trap only once its child has died, of the same signal.
	cmd := script(t, sharedSession(t), `trap 'echo caught; exit 5' USR1; sh -c 'echo ready; exec sleep 600'`)
	stdout := startReading(t, cmd)
	wantNext(t, stdout, "ready\n")
	for _, bad := range []syscall.Signal{-1, 0, 65} {
		if err := cmd.Signal(bad); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("signal %d gave %v, want fs.ErrInvalid", bad, err)
		}
	}
	if err := cmd.Signal(syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	wantNext(t, stdout, "caught\n")
	wantEnding(t, cmd, cmd.Wait(), ending{host.Exited, 5, 0})
}

func TestCallDiesWithItsContext(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		t.Run("before it starts", func(t *testing.T) {
			file := guestTemp(t, s) + "/ran"
			ctx, cancel := context.WithTimeout(testContext(t), 0)
			defer cancel()
			if err := s.Command(ctx, "touch", file).Start(); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, want context.DeadlineExceeded", err)
			}
			expect(t, s, "test -e "+file+"; echo $?", "1\n")
		})
		t.Run("as it starts", func(t *testing.T) {
			for delay := 10 * time.Microsecond; delay < 200*time.Millisecond; delay += delay / 2 {
				ctx, cancel := context.WithTimeout(testContext(t), delay)
				if err := s.Command(ctx, "sleep", "612.5").Run(); !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("after %v: got %v, want context.DeadlineExceeded", delay, err)
				}
				cancel()
			}
			expect(t, s, "while pgrep -xf 'sleep 612.5' >/dev/null; do sleep 0.1; done", "")
		})
		t.Run("while it runs", func(t *testing.T) {
			ctx, cancel := context.WithCancel(testContext(t))
			defer cancel()
			cmd := lockHolder(ctx, t, s, "sleep 600")
			wantNext(t, startReading(t, cmd), "held\n")
			cancel()
			if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want context.Canceled", err)
			}
			awaitUnlock(t, s, cmd)
		})
	})
}
