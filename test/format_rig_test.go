//go:build linux

package test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/waxvm/waxvm/test/internal/fixture"
)

// This file checks sessions that another waxvm stored, through the command line alone.

// An operator runs the waxvm in some directory.
type operator struct {
	sessionCLI
	bin string
}

// sh runs a script in the user's home, and returns its stdout. Every command must succeed.
// The script has its arguments in $1 and on, and the function expect WANT COMMAND...
func (o operator) sh(script string, args ...string) string {
	o.t.Helper()
	const prelude = `set -Eeuo pipefail; trap 'echo "failed: $BASH_COMMAND" >&2' ERR
		expect() { local got; got=$("${@:2}"); [[ $got == "$1" ]] || { echo "${*:2} printed '$got', want '$1'" >&2; false; }; }
	`
	ctx, cancel := context.WithTimeout(o.t.Context(), patience)
	defer cancel()
	cmd := o.bash(ctx, append([]string{"-c", prelude + script, "bash"}, args...)...)
	cmd.Env = append(cmd.Env, "PATH="+o.bin+":"+os.Getenv("PATH"))
	got := o.start(cmd).wait()
	if got.status != 0 {
		o.t.Fatalf("with %s/waxvm, for %q: status %d\n%s", o.bin, args, got.status, got.stderr)
	}
	return got.stdout
}

// withUpstream starts a server that says whether a request has the secret's value, which is in the file token.
// It puts the flags that lead there in $UPSTREAM.
func (c sessionCLI) withUpstream() sessionCLI {
	const value = "stored-value"
	server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+value)
	}))
	c.t.Cleanup(server.Close)
	must(c.t, os.WriteFile(filepath.Join(c.home, "server.pem"), certificate, 0o600))
	must(c.t, os.WriteFile(filepath.Join(c.home, "token"), []byte(value), 0o600))
	c.env = append(c.env, fmt.Sprintf("UPSTREAM=--connect-to %s:443=%s --upstream-ca server.pem", apiName, server.Listener.Addr()))
	return c
}

// wantFilled checks all that the release put in a session, or in the one that it was copied from. See TestCompatState.
func (o operator) wantFilled(name string) {
	o.t.Helper()
	o.sh(`
		expect $'first\nsecond' waxvm exec $1 --id once -- sh -c 'echo once >>/root/log; echo first; echo second'
		expect $'once\nwritten\ntool' waxvm exec $1 -- cat /root/log /root/file /opt/tool/file
		expect '/srv kept' waxvm exec $1 --shell main -- 'echo $PWD $KEPT'
		expect true waxvm exec $1 -- sh -c 'curl -sS -H "Authorization: Bearer $TOKEN" https://api.example.com/'
		waxvm exec $1 --timeout 1m -- sh -c 'until pgrep -x sleep; do :; done'`, name)
	if got := o.sh(`waxvm attach $1 failed 2>&1 || echo $?; waxvm attach $1 turn`, name); !strings.HasPrefix(got, "sorry\n3\n") || !strings.Contains(got, "hello") {
		o.t.Errorf("in %s, the failed call and the turn replay as %q", name, got)
	}
}
