//go:build linux

package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/examples/agent/standin"
)

func TestCLIEgressAndSend(t *testing.T) {
	t.Parallel()
	const key = "fake-key-in-a-file"
	model, err := standin.Start(key, nil)
	must(t, err)
	t.Cleanup(model.Close)
	c := newSessionCLI(t)
	keyFile, caFile := filepath.Join(c.home, "key"), filepath.Join(c.home, "ca.pem")
	must(t, os.WriteFile(keyFile, []byte("\ufeff"+key+"\r\n"), 0o600))
	must(t, os.WriteFile(caFile, []byte("\ufeff"+strings.ReplaceAll(string(model.CA), "\n", "\r\n")), 0o600))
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

	c.run("create", "box", "--secret", secret+",from-file=/nope").expectFailure(t, 125, "/nope")
	c.run("create", "box", "--secret", "name=1,host=a.example,from-file="+keyFile).expectFailure(t, 125, "needs a name")
	c.run("create", "box", "--harness-arg", "x").expectFailure(t, 125, "needs --harness")
	c.prints("[]\n", "ls", "--json")

	create := []string{"create", "box", "--allow", "other.example", "--harness", "sh", "--harness-arg", "-c", "--harness-arg", echoHarness, "--harness-arg", "harness"}
	c.run(append(create, policy...)...).expectFailure(t, 0, "add --allow "+standin.Host)
	c.ok("update", "box", "--allow", standin.Host)
	expectSaid(c.ok("info", "box"), "other.example\n", " "+standin.Host+"\n", secret+"\n", route, "upstream-ca", "sh -c ")

	const turn = `--session-mode new {"id":"a","text":"hello"}` + "\n" + `{"type":"done","id":"another"}` + "\n"
	for range 2 {
		if got := c.run("-q", "send", "box", "--id", "a", "hello"); got != (cliResult{stdout: turn}) {
			t.Errorf("send gave %#v", got)
		}
	}
	c.prints(turn, "attach", "box", "a")
	c.run("send", "box", "--id", "a", "other").expectFailure(t, 125, "ID")
	if got := c.run("send", "box", "crash"); got.status != 3 {
		t.Errorf("a harness that exits with 3 gave %#v", got)
	}
	expectSaid(c.ok("calls", "box"), " turn ")

	c.run("exec", "box", "sh", "-c", fetch).expectFailure(t, 6, "waxvm update box --allow denied.example")
	quiet := c.run("exec", "box", "-q", "--json", "curl", "-s", "https://second.example")
	var result struct {
		EgressDenied []string `json:"egress_denied"`
	}
	if err := json.Unmarshal([]byte(quiet.stdout), &result); err != nil || quiet.stderr != "" || !slices.Equal(result.EgressDenied, []string{"second.example"}) {
		t.Errorf("-q --json gave %#v", quiet)
	}
	expectSaid(c.ok("logs", "box"), "/v1/messages", "secrets=KEY", "--allow denied.example")

	c.ok("update", "box", "--secret", "name=KEY,host=Other.example,from-file="+keyFile)
	expectSaid(c.ok("info", "box", "--json"), `"secrets":[{"name":"KEY","hosts":["other.example"],"env":true,"headers":[]}]`)
	wantStoredValue(t, c.dir, "box", "KEY", key+" for [other.example]")
	c.run("exec", "box", "ls -l").expectFailure(t, 127, "write: sh -c 'ls -l'")

	c.ok("update", "box", "--allow", "none", "--allow", "last.example", "--secret", "none", "--connect-to", "none", "--upstream-ca", "none", "--harness", "none")
	expectSaid(c.ok("info", "box", "--json"), `"allow":["last.example"],"secrets":[],"connect_to":{},"upstream_ca":"","harness":[]`)

	c.run(slices.Concat([]string{"run", "--allow", standin.Host}, policy, []string{"sh", "-c", fetch})...).expectFailure(t, 6, "with: --allow denied.example")
	if got := model.Requests(); len(got) != 2 || got[0].Key != key || got[1].Key != key {
		t.Errorf("the server saw %+v, want the key from exec and from run", got)
	}
}
