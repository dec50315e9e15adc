//go:build linux

package test

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// wantStoredValue takes "VALUE for [HOST...]", or "" for no value.
func wantStoredValue(t *testing.T, dir, session, secret, want string) {
	t.Helper()
	var (
		got    string
		stored struct {
			Value []byte
			Hosts []string
		}
	)
	if text, err := os.ReadFile(sessionPath(dir, session, "secrets/"+secret+".json")); !errors.Is(err, fs.ErrNotExist) {
		must(t, errors.Join(err, json.Unmarshal(text, &stored)))
		got = fmt.Sprintf("%s for %v", stored.Value, stored.Hosts)
	} else if bare, err := os.ReadFile(sessionPath(dir, session, "secrets/"+secret)); err == nil {
		got = string(bare) + " for any host"
	}
	if got != want {
		t.Errorf("%s has %q as its %s, want %q", session, got, secret, want)
	}
}

func egressQuotedSecret(t *testing.T, o *outside, s *host.Session) {
	o.HandleFunc("/complain", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusBadRequest)
		body := gzip.NewWriter(w)
		defer body.Close()
		text := r.Header.Get("Anthropic-Beta") + r.Header.Get("X-Api-Key")
		fmt.Fprintf(body, "bad %s of %d bytes\n", text, len(text))
	})
	const complain = `for header in anthropic-beta x-api-key; do
		curl -sS --compressed -H "$header: $TOKEN" https://` + apiName + `/complain; done | sed s/$TOKEN/token/`
	expect(t, s, complain, "bad token of 46 bytes\nbad token of 6 bytes\n")
	awaitAudit(t, s, "/complain 400", "header=Anthropic-Beta")

	updateSpec(t, s, func(spec *host.Spec) { spec.Secrets[0].Headers = []string{"anthropic-beta"} })
	expect(t, s, complain, "bad token of 6 bytes\nbad token of 6 bytes\n")
}

func egressNewHosts(t *testing.T, dir string, s *host.Session) {
	// The value is stored as the first release did.
	must(t, os.RemoveAll(sessionPath(dir, s.Name(), "secrets/TOKEN.json")))
	must(t, os.WriteFile(sessionPath(dir, s.Name(), "secrets/TOKEN"), []byte("s3cret"), 0o600))
	const both = `curl -sS -H "Authorization: $TOKEN" https://` + apiName + "/auth https://" + filesName + "/auth | sed s/$TOKEN/token/"
	expect(t, s, both, "s3cret\ntoken\n")

	updateSpec(t, s, func(spec *host.Spec) { spec.Secrets[0].Hosts = []string{"*.example.com"} })
	expect(t, s, both, "s3cret\nwaxvm gateway: the value of the secret TOKEN was given for other hosts than "+filesName+"; give it a value again\n")

	updateSpec(t, s, func(spec *host.Spec) { spec.Secrets[0].Value = "s3cret" })
	expect(t, s, both, "s3cret\ns3cret\n")
}

func TestSecretValuesOfCopies(t *testing.T) {
	t.Parallel()
	dir, ctx := lastingDir(t), testContext(t)
	h := lastingHost(t, host.Config{Dir: dir})
	secret := func(at, value string) []host.Secret {
		return []host.Secret{{Name: "KEY", Hosts: []string{at}, Value: value}}
	}
	builder := createNamed(t, h, "builder", host.Spec{Disk: 256 << 20, Secrets: secret("a.test", "mine")})
	if got := infoOf(t, builder).Spec.Secrets[0].Value; got != "" {
		t.Errorf("Info has the value %q", got)
	}
	must(t, builder.Snapshot(ctx, "template", host.SnapshotOptions{}))
	_, err := builder.Fork(ctx, host.SnapshotOptions{}, "fork", "fork2")
	must(t, err)
	createNamed(t, h, "plain", host.Spec{From: "template"})
	createNamed(t, h, "trusted", host.Spec{From: "template", WithSecrets: true})
	createNamed(t, h, "moved", host.Spec{From: "template", WithSecrets: true, Secrets: secret("b.test", "")})
	createNamed(t, h, "own", host.Spec{From: "template", WithSecrets: true, Secrets: secret("b.test", "yours")})
	const mine = "mine for [a.test]"
	for name, want := range map[string]string{"fork": mine, "fork2": mine, "plain": "", "trusted": mine, "moved": mine, "own": "yours for [b.test]"} {
		wantStoredValue(t, dir, name, "KEY", want)
	}

	_, err = h.Create(ctx, "bad", host.Spec{WithSecrets: true})
	wantKind(t, err, fs.ErrInvalid, "from a snapshot")
	wantKind(t, builder.Update(ctx, func(spec *host.Spec) { spec.Secrets[0].Headers = []string{"X-Key:"} }), fs.ErrInvalid, "headers")
}

func TestRebuiltImageIsAnError(t *testing.T) {
	t.Parallel()
	dir, ctx := lastingDir(t), testContext(t)
	h := lastingHost(t, host.Config{Dir: dir})
	old := addImage(t, dir, "app", fixture.Files{"version": []byte("1")})
	s := createNamed(t, h, "s", host.Spec{Image: "app", Disk: 256 << 20})
	must(t, s.Snapshot(ctx, "snap", host.SnapshotOptions{}))
	byName := func(spec *host.Spec) { spec.ImageDigest = "" }
	updateSpec(t, s, byName)
	createNamed(t, h, "same", host.Spec{From: "snap", Image: "app"})

	addImage(t, dir, "app", fixture.Files{"version": []byte("2")})
	wantKind(t, s.Update(ctx, byName), fs.ErrInvalid, `"app" has been rebuilt`)
	_, err := h.Create(ctx, "other", host.Spec{From: "snap", Image: "app"})
	wantKind(t, err, fs.ErrInvalid, `"app" has been rebuilt`)

	updateSpec(t, s, func(spec *host.Spec) { spec.CPUs = 2 })
	updateSpec(t, s, func(spec *host.Spec) { *spec = host.Spec{CPUs: 3} })
	for _, s := range []*host.Session{s, createNamed(t, h, "kept", host.Spec{From: "snap"})} {
		if got := infoOf(t, s).Spec.ImageDigest; got != old {
			t.Errorf("%s has the image %s, want %s", s.Name(), got, old)
		}
	}
}
