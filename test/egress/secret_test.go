//go:build linux

package egress

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// wantStoredValue checks a secret's value on disk. want is "VALUE for [HOST...]", or "" for no value.
func wantStoredValue(t *testing.T, dir, session, secret, want string) {
	t.Helper()
	var (
		got    string
		stored struct {
			Value []byte
			Hosts []string
		}
	)
	if text, err := os.ReadFile(rig.SessionPath(dir, session, "secrets/"+secret+".json")); !errors.Is(err, fs.ErrNotExist) {
		rig.Must(t, errors.Join(err, json.Unmarshal(text, &stored)))
		got = fmt.Sprintf("%s for %v", stored.Value, stored.Hosts)
	} else if bare, err := os.ReadFile(rig.SessionPath(dir, session, "secrets/"+secret)); err == nil {
		got = string(bare) + " for any host"
	}
	if got != want {
		t.Errorf("%s has %q as its %s, want %q", session, got, secret, want)
	}
}

func checkQuotedSecret(t *testing.T, upstream *rig.Upstream, s *host.Session) {
	upstream.HandleFunc("/quote", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusBadRequest)
		body := gzip.NewWriter(w)
		defer body.Close()
		text := r.Header.Get("Anthropic-Beta") + r.Header.Get("X-Api-Key")
		fmt.Fprintf(body, "bad %s of %d bytes\n", text, len(text))
	})
	const quote = `for header in anthropic-beta x-api-key; do
		curl -sS --compressed -H "$header: $TOKEN" https://` + rig.APIHost + `/quote; done | sed s/$TOKEN/token/`
	rig.WantOutput(t, s, quote, "bad token of 46 bytes\nbad token of 6 bytes\n")
	awaitAudit(t, s, "/quote 400", "header=Anthropic-Beta")

	rig.Update(t, s, func(spec *host.Spec) { spec.Secrets[0].Headers = []string{"anthropic-beta"} })
	rig.WantOutput(t, s, quote, "bad token of 6 bytes\nbad token of 6 bytes\n")
}

func checkSecretWithNewHosts(t *testing.T, dir string, s *host.Session) {
	// Store the value in the first release's format.
	rig.Must(t, os.RemoveAll(rig.SessionPath(dir, s.Name(), "secrets/TOKEN.json")))
	rig.Must(t, os.WriteFile(rig.SessionPath(dir, s.Name(), "secrets/TOKEN"), []byte("s3cret"), 0o600))
	const both = `curl -sS -H "Authorization: $TOKEN" https://` + rig.APIHost + "/auth https://" + rig.FilesHost + "/auth | sed s/$TOKEN/token/"
	rig.WantOutput(t, s, both, "s3cret\ntoken\n")

	rig.Update(t, s, func(spec *host.Spec) { spec.Secrets[0].Hosts = []string{"*.example.com"} })
	rig.WantOutput(t, s, both, "s3cret\nwaxvm gateway: the value of the secret TOKEN was given for other hosts than "+rig.FilesHost+"; give it a value again\n")

	rig.Update(t, s, func(spec *host.Spec) { spec.Secrets[0].Value = "s3cret" })
	rig.WantOutput(t, s, both, "s3cret\ns3cret\n")
}

// stableSecret has the value sk-test-k3y.
func stableSecret() host.Secret {
	return host.Secret{Name: "KEY", Hosts: []string{rig.APIHost}, Prefix: "sk-test-", Stable: true, Value: "sk-test-k3y"}
}

// send returns a command that prints the Authorization header that the server gets, or the gateway's refusal.
func send(header string) string {
	return `curl -sS -H "Authorization: ` + header + `" https://` + rig.APIHost + "/auth"
}

func wantStaleToken(t *testing.T, s *host.Session, token string) {
	t.Helper()
	if got := rig.Output(t, rig.Script(t, s, send(token)+" -w %{http_code}")); !strings.Contains(got, "stable=true") || !strings.HasSuffix(got, "401") {
		t.Errorf("%s got %q, want a 401 that names stable=true", token, got)
	}
}

func checkSavedTokens(t *testing.T, s *host.Session) {
	rig.Update(t, s, func(spec *host.Spec) { spec.Secrets = append(spec.Secrets, stableSecret()) })
	rig.WantOutput(t, s, `echo $KEY >/root/stable; echo $TOKEN >/root/rotating; echo $KEY | cut -c-14; curl -sS -u u:$KEY https://`+rig.APIHost+"/auth",
		"sk-test-waxvm_\nBasic dTpzay10ZXN0LWszeQ==\n")
	rig.Sleep(t, s)
	rig.Must(t, s.SetSecret(rig.Context(t), "KEY", "sk-test-n3w"))
	rig.WantOutput(t, s, "echo $KEY | cmp - /root/stable && "+send("Bearer $(cat /root/stable)"), "Bearer sk-test-n3w\n")
	wantStaleToken(t, s, "$(cat /root/rotating)")

	// Turning Stable off withdraws the token for good.
	rig.Update(t, s, func(spec *host.Spec) { spec.Secrets[1].Stable = false })
	rig.Update(t, s, func(spec *host.Spec) { spec.Secrets[1].Stable = true })
	wantStaleToken(t, s, "$(cat /root/stable)")
}
