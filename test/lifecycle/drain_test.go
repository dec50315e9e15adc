//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestDrainLetsWorkFinish(t *testing.T) {
	t.Parallel()
	h := rig.OpenHost(t, host.Config{})
	s := rig.Create(t, h, "box", host.Spec{Memory: rig.MinMemory})
	running := rig.Script(t, s, "exec sleep 600")
	rig.Must(t, errors.Join(running.Start(), rig.ScriptWithID(t, s, "exec sleep 600").Detach()))
	defer rig.HoldCuts()() // a drain does not wait for a caller that is away
	rig.PollUntil(t, "a drain begins before its deadline", func() bool {
		brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		rig.WantKind(t, rig.Operator(h).Drain(brief), context.DeadlineExceeded)
		return rig.Load(t, h).Draining
	})

	local := rig.AsOperator(t, s) // a remote client would wait for the next host
	late := rig.ScriptAs(t, local, "late", "true")
	rig.WantKind(t, late.Run(), host.ErrDraining)
	rig.WantKind(t, rig.Script(t, local, "true").Run(), host.ErrDraining)
	rig.Must(t, running.Kill())
	rig.WantEnding(t, running, running.Wait(), rig.Killed)
	rig.Must(t, rig.Operator(h).Drain(rig.Context(t)))
	rig.WantState(t, s, host.Awake)
}
