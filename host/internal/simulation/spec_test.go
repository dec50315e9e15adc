//go:build linux

package simulation

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

func TestSpecDefaults(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s, err := w.client.Create(t.Context(), "box", host.Spec{})
		must(t, err)
		info := w.info(s)
		wantEqual(t, "the spec", info.Spec, host.Spec{
			Image: "base", ImageDigest: info.ImageDigest, CPUs: 1, Memory: 512 << 20, Disk: 10 << 30, IdleTimeout: 5 * time.Minute, OnIdle: host.Asleep,
		})
	})
}

func toolsAt(paths ...string) (spec host.Spec) {
	for _, path := range paths {
		spec.Tools = append(spec.Tools, host.ToolDisk{Image: "base", Path: path})
	}
	return spec
}

func TestInvalidSpecsAreRefused(t *testing.T) {
	secret := func(s host.Secret) host.Spec { return host.Spec{Secrets: []host.Secret{s}} }
	hosts := []string{"a.test"}
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		for says, specs := range map[string][]host.Spec{
			"1 to 32":                       {{CPUs: -1}, {CPUs: 33}},
			"at least 128M":                 {{Memory: 128<<20 - 1}},
			"limit of 1T":                   {{Memory: 1<<40 + 1}},
			"256M to 4T":                    {{Disk: 256<<20 - 1}, {Disk: 4<<40 + 1}},
			"asleep or paused":              {{OnIdle: host.Awake}, {OnIdle: "unknown"}},
			"can't be an init":              {{Init: "sbin/init"}, {Init: "/a\x00b"}},
			"key without '='":               {{Labels: map[string]string{"": "x"}}, {Labels: map[string]string{"a=b": ""}}},
			"must be UTF-8":                 {{EgressNote: "\xff"}},
			"the harness":                   {{Harness: []string{"a\x00b"}}},
			"has no gateway":                {{Allow: hosts}},
			"HOST:PORT=":                    {{ConnectTo: map[string]string{"a.test:443": "nowhere"}}},
			"no PEM":                        {{UpstreamCA: []byte("text")}},
			"from a snapshot":               {{WithSecrets: true}},
			"a name of its own":             {secret(host.Secret{Name: "1KEY", Hosts: hosts})},
			"1 to 1024 hosts":               {secret(host.Secret{Name: "KEY"}), secret(host.Secret{Name: "KEY", Hosts: []string{"a.test:443"}})},
			"prefix of secret KEY can have": {secret(host.Secret{Name: "KEY", Hosts: hosts, Prefix: "Bearer "})},
			"holds its whole value":         {secret(host.Secret{Name: "KEY", Hosts: hosts, Prefix: "sk-123", Value: "sk-123\n"})},
			"headers":                       {secret(host.Secret{Name: "KEY", Hosts: hosts, Headers: []string{"X-Key:"}})},
			"name a directory":              {toolsAt("opt"), toolsAt("/"), toolsAt("/a/.."), toolsAt("/a\x00b"), toolsAt("/" + strings.Repeat("a", 255))},
			"limit of 8":                    {toolsAt("/1", "/2", "/3", "/4", "/5", "/6", "/7", "/8", "/9")},
			"overlap": {
				toolsAt("/proc"), toolsAt("/dev/x"), toolsAt("/opt/../run/waxvm"), toolsAt("/a", "/a/"), toolsAt("/a", "/a/b"), toolsAt("/a/b", "/a"),
			},
		} {
			for _, spec := range specs {
				wantError(t, errorOf(w.client.Create(t.Context(), "refused", spec)), fs.ErrInvalid, says)
			}
		}
		unknown := toolsAt("/a", "/ab")
		unknown.Tools[1].Image = "nope"
		wantError(t, errorOf(w.client.Create(t.Context(), "refused", unknown)), fs.ErrNotExist, `no image "nope"`)
		w.wantEntries("sessions")
	})
}

func TestInvalidUpdatesChangeNothing(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		before := w.info(s)
		for says, change := range map[string]func(*host.Spec){
			"shrink":             func(spec *host.Spec) { spec.Disk /= 2 },
			"--keep PATH":        func(spec *host.Spec) { spec.Image = "other" },
			"new session":        func(spec *host.Spec) { spec.From = "snap" },
			"snapshot's secrets": func(spec *host.Spec) { spec.WithSecrets = true },
		} {
			wantError(t, s.Update(t.Context(), change), fs.ErrInvalid, says)
		}
		wantEqual(t, "the session", w.info(s), before)
	})
}

func TestNoConcurrentUpdateIsLost(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{Labels: map[string]string{"old": "x"}})
		count := func(spec *host.Spec) {
			spec.Labels["tally"] += "I"
			delete(spec.Labels, "old")
		}
		var results []<-chan error
		for range 8 {
			results = append(results, inBackground(t.Context(), func(ctx context.Context) error { return s.Update(ctx, count) }))
		}
		for _, result := range results {
			must(t, <-result)
		}
		wantEqual(t, "the labels", w.info(s).Spec.Labels, map[string]string{"tally": "IIIIIIII"})
	})
}

func newCertificate(t *testing.T) []byte {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := new(x509.Certificate)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// The test walks the fields of host.Spec, so a new slice or map fails it until that field is handled.
func TestNilInheritsFromASnapshotAndEmptyStaysEmpty(t *testing.T) {
	scenario(t, engine.Config{Gateway: unusedGateway{}}, func(t *testing.T, w *world) {
		source := w.create("source", host.Spec{
			CPUs: 2, Disk: 1 << 30, Init: "/sbin/init", EgressNote: "note",
			IdleTimeout: time.Hour, OnIdle: host.Paused, CallTimeout: time.Minute, MaxAwake: 2 * time.Hour,
			Tools:      toolsAt("/opt").Tools,
			Allow:      []string{"a.test"},
			Secrets:    []host.Secret{{Name: "KEY", Hosts: []string{"a.test"}}},
			ConnectTo:  map[string]string{"a.test:443": "127.0.0.1:1"},
			UpstreamCA: newCertificate(t),
			Harness:    []string{"agent"},
			Labels:     map[string]string{"kind": "template"},

			Env: []string{"A=1"}, User: "dev", Dir: "/work", HarnessEnv: []string{"B=2"}, HarnessUser: "agent", HarnessDir: "/opt",
		})
		must(t, source.Snapshot(t.Context(), "snap", diskOnly))
		inherited := w.info(source).Spec
		inherited.From = "snap"
		wantEqual(t, "the inherited spec", w.info(w.create("heir", host.Spec{From: "snap"})).Spec, inherited)

		for field, value := range reflect.ValueOf(inherited).Fields() {
			var empty reflect.Value
			switch value.Kind() {
			case reflect.Slice:
				empty = reflect.MakeSlice(field.Type, 0, 0)
			case reflect.Map:
				empty = reflect.MakeMap(field.Type)
			default:
				continue
			}
			if value.Len() == 0 {
				t.Fatalf("give the source's spec a value for %s", field.Name)
			}
			requested, want := host.Spec{From: "snap"}, inherited
			reflect.ValueOf(&requested).Elem().FieldByIndex(field.Index).Set(empty)
			reflect.ValueOf(&want).Elem().FieldByIndex(field.Index).SetZero()
			wantEqual(t, "the spec with empty "+field.Name, w.info(w.create(strings.ToLower(field.Name), requested)).Spec, want)
		}
	})
}
