//go:build linux && slow

package egress

import (
	"bytes"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A stable token goes to the copies that get the secret's value, and to no others.
func TestSlowStableTokenInCopies(t *testing.T) {
	ctx, spec := t.Context(), rig.NewUpstream(t).Spec
	spec.Secrets = []host.Secret{stableSecret()}
	h := rig.OpenHost(t, host.Config{Dir: rig.StateDir(t), Egress: fixture.Gateway()})
	source := rig.Create(t, h, "source", spec)
	rig.Output(t, rig.Script(t, source, "echo $KEY >/root/saved"))
	rig.Must(t, source.Snapshot(ctx, "template", rig.WithMemory))
	rig.Sleep(t, source)
	const saved, compare = "$(cat /root/saved)", "echo $KEY | cmp -s - /root/saved; echo $?; "

	wantSameToken := func(s *host.Session) {
		t.Helper()
		rig.WantOutput(t, s, compare+send(saved), "0\nsk-test-k3y\n")
		rig.Sleep(t, s)
	}
	wantSameToken(rig.Fork(t, h, source, host.SnapshotOptions{}, 1)[0])
	wantSameToken(rig.Create(t, h, "trusted", host.Spec{From: "template", WithSecrets: true}))

	other := rig.Create(t, h, "other", host.Spec{From: "template"})
	rig.Must(t, other.SetSecret(ctx, "KEY", "its-own"))
	rig.WantOutput(t, other, compare+send(saved), "1\nits-own\n") // the template's processes may hold the token
	rig.Sleep(t, other)
	wantStaleToken(t, other, saved)
	rig.Sleep(t, other)

	var export bytes.Buffer
	rig.Must(t, source.Export(ctx, &export, host.ExportOptions{}))
	imported, err := h.Import(ctx, "imported", &export)
	rig.Must(t, err)
	rig.Must(t, imported.SetSecret(ctx, "KEY", "its-own"))
	rig.WantOutput(t, imported, compare+send("$KEY"), "1\nits-own\n")
	wantStaleToken(t, imported, saved)
}
