//go:build linux

package calls

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCallTellsExitsFromSignals(t *testing.T) {
	s := rig.SharedSession(t)
	for text, want := range map[string]rig.Ending{
		"exit 1":        {Outcome: host.Exited, Code: 1},
		"exit 127":      {Outcome: host.Exited, Code: 127},
		"exit 143":      {Outcome: host.Exited, Code: 143},
		"exit 255":      {Outcome: host.Exited, Code: 255},
		"kill -TERM $$": {Outcome: host.Signaled, Code: -1, Signal: syscall.SIGTERM},
		"kill -9 $$":    {Outcome: host.Signaled, Code: -1, Signal: syscall.SIGKILL},
		"kill -PIPE $$": {Outcome: host.Signaled, Code: -1, Signal: syscall.SIGPIPE},
		"kill -INT $$":  {Outcome: host.Signaled, Code: -1, Signal: syscall.SIGINT},
		"kill -HUP $$":  {Outcome: host.Signaled, Code: -1, Signal: syscall.SIGHUP},
	} {
		cmd := rig.Script(t, s, text)
		rig.WantEnding(t, cmd, cmd.Run(), want)
	}
}

func TestCallResultCountsWhatWasUsed(t *testing.T) {
	// A child process does the work, which shows that a result counts every process of its call.
	cmd := rig.Script(t, rig.SharedSession(t), `printf 12345; printf 123 >&2
		perl -e '$size = 32 << 20; $memory = "x" x $size; 1 until (times)[0] >= 0.2'; sleep 0.1`)
	began := time.Now()
	rig.Must(t, cmd.Run())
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

func TestCallStatusIsNotLostToTheReaper(t *testing.T) { raceWithReaper(t, 48) }

func raceWithReaper(t *testing.T, calls int) {
	s := rig.SharedSession(t)
	rig.RunConcurrently(t, calls, 16, func() {
		_, err := rig.Script(t, s, "(true &); exit 7").Output()
		if exit, ok := errors.AsType[*host.ExitError](err); !ok || exit.ExitCode != 7 || len(exit.Stderr) > 0 {
			t.Errorf("got %v (%#v), want exit 7 and no stderr", err, err)
		}
	})
}

func TestCallOrphansAreReaped(t *testing.T) {
	// The pipe closes when the last orphan exits. An orphan keeps its entry in /proc until it is reaped.
	rig.WantOutput(t, rig.SharedSession(t), `
		orphans=$(for i in $(seq 200); do (sleep 0.1 & echo $!); done)
		for pid in $orphans; do while [ -e /proc/$pid ]; do sleep 0.01; done; done
		while grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.01; done
		echo $orphans | wc -w`, "200\n")
}

func TestCallCannotBeStartedTwice(t *testing.T) {
	s := rig.SharedSession(t)
	cmd := rig.Script(t, s, "echo ran >>log; cat log")
	cmd.Dir = rig.GuestTempDir(t, s)
	if cmd.Wait() == nil || cmd.Kill() == nil {
		t.Error("Wait or Kill succeeded before Start")
	}
	rig.Output(t, cmd)
	if cmd.Start() == nil || cmd.Run() == nil || cmd.Wait() == nil {
		t.Error("Start, Run or Wait succeeded a second time")
	}
	rig.WantOutput(t, s, "cat "+cmd.Dir+"/log", "ran\n")
}

// A call may get the cgroup that an earlier call has left empty.
func TestCallInheritsNothingOfAnEarlierOne(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{})
	const hog = `cat /proc/self/cgroup; head -c 40M /dev/zero | tail -c 40M >/dev/null; ulimit -n 100`
	earlier := map[string]*host.Cmd{}
	for i := range 30 { // the first calls fill the page cache, so their cgroups are not used again
		if i%3 == 0 {
			cmd := rig.Script(t, s, hog)
			earlier[rig.Output(t, cmd)] = cmd
		}
		next := rig.Script(t, s, "cat /proc/self/cgroup; ulimit -n; read -r line")
		input := rig.StdinPipe(t, next)
		output := rig.StartReading(t, next)
		group, _ := output.ReadString('\n')
		rig.WantNext(t, output, "65536\n")
		before := earlier[group]
		if before != nil {
			rig.Must(t, errors.Join(before.Signal(syscall.SIGTERM), before.Kill()))
		}
		fmt.Fprintln(input)
		rig.Must(t, next.Wait())
		if before == nil {
			continue
		}
		if next.Result.PeakMemory >= before.Result.PeakMemory/2 {
			t.Errorf("after a call whose peak was %d, a small call's peak is %d", before.Result.PeakMemory, next.Result.PeakMemory)
		}
		return
	}
	t.Error("no call got an earlier call's cgroup")
}
