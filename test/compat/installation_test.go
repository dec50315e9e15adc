//go:build linux

package compat

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// An installation is a user with the waxvm in the directory bin: today's, or the release's.
type installation struct {
	rig.CLI
	bin string
}

// sh runs a script in the user's home, and returns its stdout. Every command must succeed.
// The script gets args as $1 and so on. It can check output with the function: expect WANT COMMAND...
func (in installation) sh(script string, args ...string) string {
	in.T.Helper()
	const prelude = `set -Eeuo pipefail; trap 'echo "failed: $BASH_COMMAND" >&2' ERR
		expect() { local got; got=$("${@:2}"); [[ $got == "$1" ]] || { echo "${*:2} printed '$got', want '$1'" >&2; false; }; }
	`
	ctx, cancel := context.WithTimeout(in.T.Context(), rig.Timeout)
	defer cancel()
	cmd := in.Bash(ctx, append([]string{"-c", prelude + script, "bash"}, args...)...)
	cmd.Env = append(cmd.Env, "PATH="+in.bin+":"+os.Getenv("PATH"))
	got := in.Start(cmd).Finish()
	if got.Status != 0 {
		in.T.Fatalf("with %s/waxvm, for %q: status %d\n%s", in.bin, args, got.Status, got.Stderr)
	}
	return got.Stdout
}

// withUpstream writes a secret's value to the file token, and starts a server that says whether a request has that value.
// It returns the user with $UPSTREAM set to the flags that lead to the server.
func withUpstream(c rig.CLI) rig.CLI {
	const value = "stored-value"
	server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+value)
	}))
	c.T.Cleanup(server.Close)
	rig.Must(c.T, os.WriteFile(filepath.Join(c.Home, "server.pem"), certificate, 0o600))
	rig.Must(c.T, os.WriteFile(filepath.Join(c.Home, "token"), []byte(value), 0o600))
	c.Env = append(c.Env, fmt.Sprintf("UPSTREAM=--connect-to %s:443=%s --upstream-ca server.pem", rig.APIHost, server.Listener.Addr()))
	return c
}

// wantPopulated checks that a session, or a copy of one, still has all that TestCompatState's populate put there.
func (in installation) wantPopulated(name string) {
	in.T.Helper()
	in.sh(`
		expect $'first\nsecond' waxvm exec $1 --id once -- sh -c 'echo once >>/root/log; echo first; echo second'
		expect $'once\nwritten\ntool' waxvm exec $1 -- cat /root/log /root/file /opt/tool/file
		expect '/srv kept' waxvm exec $1 --shell main -- 'echo $PWD $KEPT'
		expect true waxvm exec $1 -- sh -c 'curl -sS -H "Authorization: Bearer $TOKEN" https://api.example.com/'
		waxvm exec $1 --timeout 1m -- sh -c 'until pgrep -x sleep; do :; done'`, name)
	if got := in.sh(`waxvm attach $1 failed 2>&1 || echo $?; waxvm attach $1 turn`, name); !strings.HasPrefix(got, "sorry\n3\n") || !strings.Contains(got, "hello") {
		in.T.Errorf("in %s, the failed call and the turn replay as %q", name, got)
	}
}

// wantCheckpoints checks that a populated session has all that it had, and can undo a call.
func (in installation) wantCheckpoints(name string) {
	in.T.Helper()
	in.sh("waxvm exec $1 --id careless -- rm /root/log /root/file; waxvm undo $1 careless", name)
	in.wantPopulated(name)
}
