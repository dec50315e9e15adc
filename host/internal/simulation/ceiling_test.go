//go:build linux

package simulation

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// rulesInGuest returns how many egress rules the only running guest has been given.
func (w *world) rulesInGuest() int {
	guest := w.runningVMs()[0].guest
	guest.mu.Lock()
	defer guest.mu.Unlock()
	return guest.memory.Rules
}

func TestNoRouteGivesAKeyWhatOnlyTheOperatorMaySet(t *testing.T) {
	for words, spec := range map[string]host.Spec{
		"outside the project's ceiling": {Allow: []string{"a.test", "b.test"}},
		"connect-to":                    {ConnectTo: map[string]string{"a.test:443": "127.0.0.1:1"}},
		"upstream CA":                   {UpstreamCA: newCertificate(t)},
	} {
		scenario(t, sharedHost, func(t *testing.T, w *world) {
			ctx, h := t.Context(), w.tenant("a", host.Limits{Allow: []string{"a.test"}})
			operators := w.through(h, w.createIn(w.operatorIn("a"), "operators", spec))
			must(t, operators.Snapshot(ctx, "snap", diskOnly))
			own := w.createIn(h, "own", host.Spec{})
			for _, err := range []error{
				errorOf(h.Create(ctx, "new", spec)),
				errorOf(h.Create(ctx, "new", host.Spec{From: "snap"})),
				errorOf(operators.Fork(ctx, diskOnly, "new")),
				errorOf(h.Import(ctx, "new", exportOf(t, operators))),
				own.Update(ctx, func(s *host.Spec) { s.Allow, s.ConnectTo, s.UpstreamCA = spec.Allow, spec.ConnectTo, spec.UpstreamCA }),
			} {
				wantError(t, err, fs.ErrPermission, words)
			}
			w.wantEntries("projects/a/sessions", "operators", "own")

			w.update(operators, func(s *host.Spec) { s.Labels["kept"] = "as the operator set it" })
			w.createIn(h, "new", host.Spec{From: "snap", Allow: []string{}, ConnectTo: map[string]string{}, UpstreamCA: []byte{}})
		})
	}
}

func TestAKeyCanNotRedirectTheOperatorsConnectTo(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		h := w.tenant("a", host.Limits{Allow: []string{"*"}})
		s := w.through(h, w.createIn(w.operatorIn("a"), "box", host.Spec{ConnectTo: map[string]string{"a.test:443": "10.0.0.1:1"}}))
		w.update(s, func(s *host.Spec) { s.Allow = []string{"a.test"} })
		wantError(t, s.Update(t.Context(), func(s *host.Spec) { s.ConnectTo["a.test:443"] = "10.0.0.2:1" }), fs.ErrPermission)
	})
}

func TestTheCeilingBindsAKeysRulesFromMomentToMoment(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		h := w.withKey(w.newKey(host.Key{Project: "default"}))
		rules := []string{"a.test", "b.test"}
		wantError(t, errorOf(h.Create(t.Context(), "box", host.Spec{Allow: rules})), fs.ErrPermission, `"a.test" is outside`)
		setCeiling := func(rules ...string) { w.setLimits("default", func(l *host.Limits) { l.Allow = rules }) }
		setCeiling("*.test")
		s := w.createIn(h, "box", host.Spec{Allow: rules})
		must(t, s.Wake(t.Context()))
		wantEqual(t, "the rules", w.rulesInGuest(), 2)

		setCeiling("a.test")
		wantEqual(t, "the rules under a lower ceiling", w.rulesInGuest(), 1)
		w.update(w.through(w.client, s), func(s *host.Spec) { s.Labels["by"] = "the operator" })
		must(t, s.Sleep(t.Context()))
		w.restartHost()
		must(t, s.Wake(t.Context()))
		wantEqual(t, "the rules after an unrelated update and a restart", w.rulesInGuest(), 1)

		w.update(w.through(w.client, s), func(s *host.Spec) { s.Allow = append(s.Allow, "c.test") })
		wantEqual(t, "the rules once the operator has added one", w.rulesInGuest(), 2)
		setCeiling()
		wantEqual(t, "the operator's own rules", w.rulesInGuest(), 1)
		must(t, errors.Join(s.Snapshot(t.Context(), "snap", diskOnly), s.Sleep(t.Context())))
		w.createAwake("heir", host.Spec{From: "snap"})
		wantEqual(t, "the rules of the operator's copy", w.rulesInGuest(), 1)
	})
}
