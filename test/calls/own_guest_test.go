//go:build linux

package calls

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCallRunsOutOfMemory(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: 256 << 20})
	hog := s.Command(rig.Context(t), "tail", "/dev/zero")
	rig.WantEnding(t, hog, hog.Run(), rig.Ending{Outcome: host.OutOfMemory, Code: -1, Signal: syscall.SIGKILL})
	if hog.Result.OOMKills != 1 {
		t.Errorf("got %d OOM kills, want 1", hog.Result.OOMKills)
	}
	rig.WantOutput(t, s, "echo ok", "ok\n")
	suicide := rig.Script(t, s, "kill -9 $$")
	rig.WantEnding(t, suicide, suicide.Run(), rig.Killed)
}

func TestCallIsInterruptedWhenItsVMDies(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{})
	cmd := s.Command(rig.Context(t), "sleep", "600")
	rig.Must(t, cmd.Start())
	rig.VMMProcess(t, s).Kill()
	rig.WantEnding(t, cmd, cmd.Wait(), rig.Interrupted)
	if !strings.Contains(cmd.Result.Reason, "the VM died") {
		t.Errorf("the reason is %q, want the VM's death", cmd.Result.Reason)
	}
	if err := cmd.Kill(); err != nil {
		t.Errorf("killing what is dead: %v", err)
	}
	rig.WantOutput(t, s, "echo ok", "ok\n")
}

func TestCallCanceledDuringBootNeverRuns(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{})
	ctx, cancel := context.WithTimeout(rig.Context(t), 10*time.Millisecond)
	defer cancel()
	if err := s.Command(ctx, "touch", "/ran").Run(); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want context.DeadlineExceeded", err)
	}
	rig.WantOutput(t, s, "test -e /ran; echo $?", "1\n")
}

func TestCallNeedsNothingFromItsImage(t *testing.T) {
	t.Parallel()
	ctx := rig.Context(t)
	program, err := fixture.Program(ctx, "test/internal/lonely")
	rig.Must(t, err)
	rig.AddImage(t, rig.SharedStateDir(t), "lonely", fixture.Files{"lonely": program})
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "lonely"})
	for _, user := range []string{"", "1000:1000"} {
		cmd := s.Command(ctx, "/lonely", "all", "alone")
		cmd.User = user
		if got := rig.Output(t, cmd); got != "[all alone]\n" {
			t.Errorf("as %q: got %q", user, got)
		}
	}
}
