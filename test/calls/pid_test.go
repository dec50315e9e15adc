//go:build linux

package calls

import (
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func collect(t *testing.T, calls iter.Seq2[host.Call, error]) (all []host.Call) {
	t.Helper()
	for call, err := range calls {
		rig.Must(t, err)
		all = append(all, call)
	}
	return all
}

func TestPIDIsTheTenants(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	onTerminal := rig.Script(t, s, "echo $$")
	onTerminal.Terminal, onTerminal.User = &host.TerminalSize{Rows: 24, Columns: 80}, "agent"
	for name, cmd := range map[string]*host.Cmd{
		"a login shell": s.Command(ctx, "/bin/bash", "-l", "-c", "echo $$"),
		"a named shell": rig.ShellScript(t, s, "echo $$"),
		"a terminal":    onTerminal,
		"the first run": rig.ScriptWithID(t, s, "echo $$"),
		"the replay":    rig.ScriptWithID(t, s, "echo $$"),
	} {
		if got := strings.TrimSpace(rig.Output(t, cmd)); got != fmt.Sprint(cmd.PID()) {
			t.Errorf("%s printed %q, and its PID is %d", name, got, cmd.PID())
		}
	}
	missing := s.Command(ctx, "/no/such/program")
	if err := missing.Start(); err == nil || missing.PID() != 0 {
		t.Errorf("a missing program gave %v and the PID %d", err, missing.PID())
	}
}

func TestRunningCallsAndPIDs(t *testing.T) {
	t.Parallel()
	s, ctx := rig.NewSession(t, rig.SharedDaemon(t), host.Spec{}), rig.Context(t)
	byPID := func(pid int) host.Call {
		t.Helper()
		call, err := s.CallByPID(ctx, pid)
		rig.Must(t, err)
		return call
	}
	ended := rig.ScriptWithID(t, s, "true")
	rig.Must(t, ended.Run())
	withoutID := s.Command(ctx, "sleep", "1000")
	rig.Must(t, withoutID.Start())

	// Together these commands are larger than one message may be.
	var running []*host.Cmd
	for i := range 5 {
		cmd := rig.Script(t, s, "exec sleep 1000")
		cmd.Args = append(cmd.Args, slices.Repeat([]string{strings.Repeat("a", 100<<10)}, 9)...)
		cmd.ID, cmd.Env, cmd.Dir = fmt.Sprint("running-", i), []string{fmt.Sprint("N=", i)}, "/tmp"
		if i == 0 {
			cmd.Terminal = &host.TerminalSize{Rows: 24, Columns: 80}
		}
		rig.Must(t, cmd.Start())
		running = append(running, cmd)
	}
	describes := func(call host.Call, cmd *host.Cmd) bool {
		return call.ID == cmd.ID && call.PID == cmd.PID() && call.Result == nil && call.Started.Unix() > 0 &&
			slices.Equal(call.Args, cmd.Args) && slices.Equal(call.Env, cmd.Env) && call.Dir == cmd.Dir && call.Terminal == cmd.HasTerminal()
	}
	if got := collect(t, s.RunningCalls(ctx)); !slices.EqualFunc(got, running, describes) {
		t.Errorf("the running calls are %.20v", got)
	}
	if got := byPID(running[2].PID()); !describes(got, running[2]) {
		t.Errorf("by its PID, a running call is %.20v", got)
	}
	hasPID := func(call host.Call, cmd *host.Cmd) bool { return call.PID == cmd.PID() && call.Env == nil }
	if got := collect(t, s.Calls(ctx)); !slices.EqualFunc(got, append([]*host.Cmd{ended}, running...), hasPID) {
		t.Errorf("all calls are %.20v", got)
	}
	joined := s.Attach(ctx, running[1].ID)
	rig.Must(t, joined.Detach())
	if joined.PID() != running[1].PID() {
		t.Errorf("an attached Cmd has the PID %d, want %d", joined.PID(), running[1].PID())
	}
	for _, pid := range []int{withoutID.PID(), 0, -1, 1<<32 + ended.PID()} {
		rig.WantKind(t, rig.ErrOf(s.CallByPID(ctx, pid)), fs.ErrNotExist)
	}
	for _, cmd := range append(running, withoutID) {
		rig.KillCall(t, cmd)
	}
	if got := collect(t, s.RunningCalls(ctx)); len(got) > 0 {
		t.Errorf("after the kills, the running calls are %.20v", got)
	}

	rig.Sleep(t, s)
	if got := byPID(ended.PID()); got.ID != ended.ID || got.Result == nil {
		t.Errorf("in the next boot, an ended call is %v", got)
	}
	replay := s.Attach(ctx, ended.ID)
	if rig.Must(t, replay.Run()); replay.PID() != ended.PID() {
		t.Errorf("a replay has the PID %d, want %d", replay.PID(), ended.PID())
	}
}
