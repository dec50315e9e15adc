//go:build linux

package calls

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSessionDefaults(t *testing.T) {
	t.Parallel()
	const harness = `while read -r _; do echo "$USER $PWD $A $B $(stat -c %U .)"; echo '{"type":"done","id":"turn"}'; done`
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{
		Env: []string{"A=session", "B=session"}, User: "agent", Dir: "/srv/new/app/",
		Harness: []string{"sh", "-c", harness}, HarnessEnv: []string{"B=harness"}, HarnessUser: "nobody", HarnessDir: "/srv/harness",
	})
	const show = `echo "$USER $PWD $A $B"`

	// The first call is root's, and the directory that it creates must still be the default user's.
	own := rig.Script(t, s, show)
	own.User, own.Env = "root", []string{"B=call"}
	if got, want := rig.Output(t, own), "root /srv/new/app session call\n"; got != want {
		t.Errorf("a call with its own settings printed %q, want %q", got, want)
	}
	rig.Must(t, s.WriteFile(ctx, "file", nil, 0o644))
	rig.WantOutput(t, s, show+"; stat -c %U .. . file", "agent /srv/new/app session session\nagent\nagent\nagent\n")
	if got, err := rig.SendTurn(t, s, "turn", "hello"); got != "nobody /srv/harness session harness nobody\n{exit status 0}" || err != nil {
		t.Errorf("the harness printed %q, and its turn gave %v", got, err)
	}

	// An update reaches the very next file operation and call.
	rig.Must(t, rig.ErrOf(s.Stat(ctx, "file")))
	rig.Must(t, s.Update(ctx, func(spec *host.Spec) { spec.Env, spec.User, spec.Dir = []string{"A=updated"}, "", "/srv/other" }))
	rig.Must(t, s.WriteFile(ctx, "second", nil, 0o644))
	rig.WantOutput(t, s, show+"; stat -c %U second", "root /srv/other updated \nroot\n")
}

func TestBadDefaultsAreRefused(t *testing.T) {
	for want, spec := range map[string]host.Spec{
		"NAME=value":     {Env: []string{"BARE"}},
		"128 KiB":        {Env: []string{"A=" + strings.Repeat("x", 100<<10), "B=" + strings.Repeat("x", 100<<10)}},
		"absolute":       {Dir: "work"},
		"be a user":      {User: "a\x00"},
		"the harness":    {HarnessDir: "work"},
		"hide the token": {Env: []string{"KEY=x"}, Secrets: []host.Secret{{Name: "KEY", Hosts: []string{"example.test"}}}},
	} {
		rig.WantKind(t, rig.ErrOf(rig.SharedHost(t).Create(rig.Context(t), "refused", spec)), fs.ErrInvalid, want)
	}
}
