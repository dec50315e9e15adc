//go:build linux

package egress

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/examples/agent/standin"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLIEgressAndSend(t *testing.T) {
	t.Parallel()
	const key = "fake-key-in-a-file"
	model, err := standin.Start(key, nil)
	rig.Must(t, err)
	t.Cleanup(model.Close)
	c := rig.NewDaemonCLI(t)
	keyFile, caFile := filepath.Join(c.Home, "key"), filepath.Join(c.Home, "ca.pem")
	rig.Must(t, os.WriteFile(keyFile, []byte("\ufeff"+key+"\r\n"), 0o600))
	rig.Must(t, os.WriteFile(caFile, []byte("\ufeff"+strings.ReplaceAll(string(model.CA), "\n", "\r\n")), 0o600))
	secret, route := "name=KEY,host="+standin.Host, standin.Host+":443="+model.Address
	policy := []string{"--secret", secret + ",from-file=" + keyFile, "--connect-to", route, "--upstream-ca", caFile}
	const fetch = `curl -so /dev/null -H "X-Api-Key: $KEY" -d {} https://` + standin.Host + `/v1/messages; curl -s https://denied.example`
	expectSaid := func(text string, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(text, part) || strings.Contains(text, key) {
				t.Errorf("want %q, and no key, in:\n%s", part, text)
			}
		}
	}

	c.Run("create", "box", "--secret", secret+",from-file=/nope").WantFailure(t, 125, "/nope")
	c.Run("create", "box", "--secret", "name=1,host=a.example,from-file="+keyFile).WantFailure(t, 125, "needs a name")
	c.Run("create", "box", "--harness-arg", "x").WantFailure(t, 125, "needs --harness")
	c.WantOutput("[]\n", "ls", "--json")

	create := []string{"create", "box", "--allow", "other.example", "--harness", "sh", "--harness-arg", "-c", "--harness-arg", rig.EchoHarness, "--harness-arg", "harness"}
	c.Run(append(create, policy...)...).WantFailure(t, 0, "add --allow "+standin.Host)
	c.OK("update", "box", "--allow", standin.Host)
	expectSaid(c.OK("info", "box"), "other.example\n", " "+standin.Host+"\n", secret+"\n", route, "upstream-ca", "sh -c ")

	const turn = `--session-mode new {"id":"a","text":"hello"}` + "\n" + `{"type":"done","id":"another"}` + "\n"
	for range 2 {
		if got := c.Run("-q", "send", "box", "--id", "a", "hello"); got != (rig.CLIResult{Stdout: turn}) {
			t.Errorf("send gave %#v", got)
		}
	}
	c.WantOutput(turn, "attach", "box", "a")
	c.Run("send", "box", "--id", "a", "other").WantFailure(t, 125, "ID")
	if got := c.Run("send", "box", "crash"); got.Status != 3 {
		t.Errorf("a harness that exits with 3 gave %#v", got)
	}
	expectSaid(c.OK("calls", "box"), " turn ")

	c.Run("exec", "box", "sh", "-c", fetch).WantFailure(t, 6, "waxvm update box --allow denied.example")
	quiet := c.Run("exec", "box", "-q", "--json", "curl", "-s", "https://second.example")
	var result struct {
		EgressDenied []string `json:"egress_denied"`
	}
	if err := json.Unmarshal([]byte(quiet.Stdout), &result); err != nil || quiet.Stderr != "" || !slices.Equal(result.EgressDenied, []string{"second.example"}) {
		t.Errorf("-q --json gave %#v", quiet)
	}
	expectSaid(c.OK("logs", "box"), "/v1/messages", "secrets=KEY", "--allow denied.example")

	c.OK("update", "box", "--secret", "name=KEY,host=Other.example,from-file="+keyFile)
	expectSaid(c.OK("info", "box", "--json"), `"secrets":[{"name":"KEY","hosts":["other.example"],"env":true,"headers":[],"prefix":"","stable":false}]`)
	wantStoredValue(t, c.Dir, "box", "KEY", key+" for [other.example]")
	c.Run("exec", "box", "ls -l").WantFailure(t, 127, "write: sh -c 'ls -l'")

	c.OK("update", "box", "--allow", "none", "--allow", "last.example", "--secret", "none", "--connect-to", "none", "--upstream-ca", "none", "--harness", "none")
	expectSaid(c.OK("info", "box", "--json"), `"allow":["last.example"],"secrets":[],"connect_to":{},"upstream_ca":"","harness":[]`)

	c.Run(slices.Concat([]string{"run", "--allow", standin.Host}, policy, []string{"sh", "-c", fetch})...).WantFailure(t, 6, "with: --allow denied.example")
	if got := model.Requests(); len(got) != 2 || got[0].Key != key || got[1].Key != key {
		t.Errorf("the server saw %+v, want the key from exec and from run", got)
	}
}
