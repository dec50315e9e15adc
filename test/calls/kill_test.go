//go:build linux

package calls

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// wantLock checks that a rig.LockHolder's lock is "held" or "free".
func wantLock(t *testing.T, s *host.Session, holder *host.Cmd, want string) {
	t.Helper()
	rig.WantOutput(t, s, "flock -n "+holder.Dir+"/lock printf free || printf held", want)
}

func TestCallEndsWithItsMainProcess(t *testing.T) {
	s := rig.SharedSession(t)
	cmd := rig.Script(t, s, "sleep 600 & echo hi")
	if got := rig.Output(t, cmd); got != "hi\n" {
		t.Errorf("got %q, want hi", got)
	}
	if err := cmd.Kill(); err != nil {
		t.Error(err)
	}
}

func TestCallBackgroundProcessesOutliveIt(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, cancel := context.WithCancel(rig.Context(t))
	defer cancel()
	// The job writes more than a pipe holds. It opens the FIFO bg first, so the reader would see EOF if the job died.
	cmd := s.Command(ctx, "sh", "-c", "mkfifo go bg; (exec 3>bg; read -r _ <go; echo late && seq 200000 && seq 200000 >&2 && echo ok >&3) &")
	cmd.Dir = rig.GuestTempDir(t, s)
	if got := rig.Output(t, cmd); got != "" {
		t.Errorf("got %q, want no output", got)
	}
	cancel()
	rig.WantOutput(t, s, "cd "+cmd.Dir+"; exec <bg; echo >go; cat", "ok\n")
}

func TestCallTimeoutKillsEveryProcess(t *testing.T) {
	s := rig.SharedSession(t)
	// On a busy machine the timeout can come before the daemon has started. That proves nothing, so the test tries again.
	for timeout := time.Second; ; timeout *= 2 {
		cmd := rig.LockHolder(rig.Context(t), t, s, "trap '' TERM; sleep 600")
		cmd.Timeout = timeout
		r := rig.Try(t, cmd)
		rig.WantEnding(t, cmd, r.Err, rig.Ending{Outcome: host.TimedOut, Code: -1, Signal: syscall.SIGKILL})
		wantLock(t, s, cmd, "free")
		if r.Stdout == "held\n" {
			return
		}
	}
}

func TestTimeoutEndsWithItsCall(t *testing.T) {
	s := rig.SharedSession(t)
	for timeout := time.Second; ; timeout *= 2 {
		cmd := rig.LockHolder(rig.Context(t), t, s, "")
		cmd.Timeout = timeout
		if !rig.Try(t, cmd).Success() {
			continue
		}
		later := rig.Script(t, s, "sleep 600") // this call's timeout expires after the first call's would have
		later.Timeout = timeout
		if rig.Try(t, later).Outcome != host.TimedOut {
			t.Fatalf("got %v", later.Result)
		}
		wantLock(t, s, cmd, "held")
		rig.Must(t, cmd.Kill())
		wantLock(t, s, cmd, "free")
		return
	}
}

func TestCallTimesOutWhileStarting(t *testing.T) {
	cmd := rig.SharedSession(t).Command(rig.Context(t), "sleep", "600")
	cmd.Timeout = time.Nanosecond
	rig.WantEnding(t, cmd, cmd.Run(), rig.Ending{Outcome: host.TimedOut, Code: -1, Signal: syscall.SIGKILL})
}

func TestCallKillReachesEveryProcess(t *testing.T) {
	s := rig.SharedSession(t)
	cmd := rig.LockHolder(rig.Context(t), t, s, "sleep 600")
	rig.WantNext(t, rig.StartReading(t, cmd), "held\n")
	wantLock(t, s, cmd, "held")
	rig.Must(t, cmd.Kill())
	wantLock(t, s, cmd, "free")
	rig.WantEnding(t, cmd, cmd.Wait(), rig.Killed)
}

func TestCallKillReachesBackgroundProcesses(t *testing.T) {
	s := rig.SharedSession(t)
	cmd := rig.LockHolder(rig.Context(t), t, s, "")
	rig.Output(t, cmd)
	wantLock(t, s, cmd, "held")
	rig.Must(t, cmd.Kill())
	wantLock(t, s, cmd, "free")
	if err := cmd.Kill(); err != nil {
		t.Errorf("killing what is dead: %v", err)
	}
}

func TestCallSignalReachesItsProcessGroup(t *testing.T) {
	// The shell runs its trap only after the same signal has killed its child.
	cmd := rig.Script(t, rig.SharedSession(t), `trap 'echo caught; exit 5' USR1; sh -c 'echo ready; exec sleep 600'`)
	stdout := rig.StartReading(t, cmd)
	rig.WantNext(t, stdout, "ready\n")
	for _, bad := range []syscall.Signal{-1, 0, 65} {
		if err := cmd.Signal(bad); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("signal %d gave %v, want fs.ErrInvalid", bad, err)
		}
	}
	rig.Must(t, cmd.Signal(syscall.SIGUSR1))
	rig.WantNext(t, stdout, "caught\n")
	rig.WantEnding(t, cmd, cmd.Wait(), rig.Ending{Outcome: host.Exited, Code: 5})
}

func TestCallDiesWithItsContext(t *testing.T) {
	s := rig.SharedSession(t)
	t.Run("before it starts", func(t *testing.T) {
		file := rig.GuestTempDir(t, s) + "/ran"
		ctx, cancel := context.WithTimeout(rig.Context(t), 0)
		defer cancel()
		if err := s.Command(ctx, "touch", file).Start(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want context.DeadlineExceeded", err)
		}
		rig.WantOutput(t, s, "test -e "+file+"; echo $?", "1\n")
	})
	t.Run("as it starts", func(t *testing.T) {
		for delay := 10 * time.Microsecond; delay < 200*time.Millisecond; delay += delay / 2 {
			ctx, cancel := context.WithTimeout(rig.Context(t), delay)
			if err := s.Command(ctx, "sleep", "612.5").Run(); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("after %v: got %v, want context.DeadlineExceeded", delay, err)
			}
			cancel()
		}
		rig.WantOutput(t, s, "while pgrep -xf 'sleep 612.5' >/dev/null; do sleep 0.1; done", "")
	})
	t.Run("while it runs", func(t *testing.T) {
		ctx, cancel := context.WithCancel(rig.Context(t))
		defer cancel()
		cmd := rig.LockHolder(ctx, t, s, "sleep 600")
		rig.WantNext(t, rig.StartReading(t, cmd), "held\n")
		cancel()
		if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
		rig.AwaitUnlock(t, s, cmd)
	})
}

func TestCallThatStopsAtOnceStaysStopped(t *testing.T) {
	s := rig.SharedSession(t)
	for range 12 {
		cmd := s.Command(rig.Context(t), "sh", "-c", "kill -STOP $$")
		rig.Must(t, cmd.Start())
		// This waits until the process has stopped or is gone.
		rig.Output(t, rig.Script(t, s, fmt.Sprintf("while grep -qs '^State:.[RSD]' /proc/%d/status; do :; done", cmd.PID())))
		rig.Must(t, cmd.Kill())
		rig.WantEnding(t, cmd, cmd.Wait(), rig.Killed)
	}
}
