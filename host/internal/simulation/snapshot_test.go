//go:build linux

package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

func TestSnapshotRefusals(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, h, s := t.Context(), w.client, w.create("source", host.Spec{})
		create := func(spec host.Spec) error { return errorOf(h.Create(ctx, "new", spec)) }
		forkTo := func(names ...string) error { return errorOf(s.Fork(ctx, diskOnly, names...)) }
		must(t, s.Snapshot(ctx, "snap", diskOnly))

		wantError(t, s.Snapshot(ctx, "snap", withMemory), fs.ErrExist, "snap")
		wantError(t, s.Snapshot(ctx, "../x", withMemory), fs.ErrInvalid, "snapshot name")
		wantError(t, create(host.Spec{From: "nope"}), fs.ErrNotExist, "nope")
		wantError(t, create(host.Spec{From: "../sessions/source"}), fs.ErrInvalid, "snapshot name")
		wantError(t, create(host.Spec{From: "snap", Image: "other"}), fs.ErrInvalid, "image")
		wantError(t, create(host.Spec{From: "snap", Disk: 1 << 30}), fs.ErrInvalid, "shrink")
		wantError(t, forkTo("new", "source"), fs.ErrExist, "source")
		wantError(t, forkTo("new", "new"), fs.ErrInvalid, "once")
		wantError(t, forkTo(), fs.ErrInvalid, "1 to 64")
		wantError(t, h.RemoveSnapshot(ctx, "nope"), fs.ErrNotExist, "nope")
		canceled, cancel := context.WithCancel(ctx)
		cancel()
		wantError(t, s.Snapshot(canceled, "late", diskOnly), context.Canceled)

		w.wantEntries("sessions", "source")
		w.wantEntries("snapshots", "snap")
		w.wantBoots(0)
	})
}

func TestForkWithMemoryWakesASourceThatDiesWhileItsDiskIsCopied(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("source", host.Spec{})
		vm := w.runningVMs()[0]
		vm.guest.mu.Lock()
		vm.guest.onFreeze = vm.kill
		vm.guest.unlock()
		forks, err := s.Fork(t.Context(), withMemory, "fork")
		must(t, err)
		w.wantState(forks[0], host.Paused)
		w.wantState(s, host.Awake)
	})
}

func TestDamagedSnapshotIsListedAndCanBeRemoved(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, h, s := t.Context(), w.client, w.create("source", host.Spec{})
		must(t, errors.Join(s.Snapshot(ctx, "broken", diskOnly), s.Snapshot(ctx, "whole", diskOnly)))
		must(t, os.Truncate(w.path("snapshots/broken/session.json"), 5))
		wantError(t, errorOf(h.Create(ctx, "new", host.Spec{From: "broken"})), host.ErrDamaged, "session.json")
		if all, err := h.Snapshots(ctx); err != nil || len(all) != 2 || all[0].Err == nil || all[1].Err != nil {
			t.Errorf("the snapshots are %+v (%v), want one damaged and one whole", all, err)
		}
		must(t, h.RemoveSnapshot(ctx, "broken"))
		w.wantEntries("snapshots", "whole")
	})
}

func TestChangingTheMachineDropsASnapshotsMemory(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		must(t, w.create("source", host.Spec{}).Snapshot(t.Context(), "snap", withMemory))
		w.wantState(w.create("same", host.Spec{From: "snap", IdleTimeout: time.Hour}), host.Paused)
		for name, spec := range map[string]host.Spec{
			"cpus": {CPUs: 2}, "memory": {Memory: 2 * smallVM}, "disk": {Disk: 11 << 30},
			"init": {Init: "/sbin/init"}, "harness": {Harness: []string{"agent"}}, "tools": toolsAt("/opt"),
		} {
			spec.From = "snap"
			w.wantState(w.create(name, spec), host.Asleep)
		}
	})
}

// storedSecret returns the value of a session's secret KEY as "VALUE for [HOST...]", or "" if it has none.
func (w *world) storedSecret(session string) string {
	text, err := os.ReadFile(w.path("sessions/" + session + "/secrets/KEY.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	var stored struct {
		Value []byte
		Hosts []string
	}
	must(w.t, errors.Join(err, json.Unmarshal(text, &stored)))
	return fmt.Sprintf("%s for %v", stored.Value, stored.Hosts)
}

func TestSecretValuesOfCopies(t *testing.T) {
	secret := func(at, value string) []host.Secret {
		return []host.Secret{{Name: "KEY", Hosts: []string{at}, Value: value}}
	}
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		builder := w.create("builder", host.Spec{Secrets: secret("a.test", "mine")})
		wantEqual(t, "the secrets in Info", w.info(builder).Spec.Secrets, secret("a.test", ""))
		must(t, builder.Snapshot(t.Context(), "template", diskOnly))
		must(t, errorOf(builder.Fork(t.Context(), diskOnly, "fork", "fork2")))
		w.create("plain", host.Spec{From: "template"})
		w.create("trusted", host.Spec{From: "template", WithSecrets: true})
		w.create("moved", host.Spec{From: "template", WithSecrets: true, Secrets: secret("b.test", "")})
		w.create("own", host.Spec{From: "template", WithSecrets: true, Secrets: secret("b.test", "yours")})
		const mine = "mine for [a.test]"
		for name, want := range map[string]string{"fork": mine, "fork2": mine, "plain": "", "trusted": mine, "moved": mine, "own": "yours for [b.test]"} {
			wantEqual(t, "the secret of "+name, w.storedSecret(name), want)
		}
	})
}
