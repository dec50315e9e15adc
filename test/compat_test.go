//go:build linux && compat && slow && !kvm

package test

import (
	"flag"
	"path/filepath"
	"testing"
)

// The tests with the tag compat hold today's code to what the release promised. `make compat` runs them.

var releaseFlag = flag.String("release", "", "the `folder` in which test/compat/release has built the release")

// deliberateBreaks lists all that worked with the release and no longer does, with the upgrade step
// that docs/changelog.md gives. A key is a name as a failing test prints it, which exempts that name,
// or else describes a change of behaviour.
var deliberateBreaks = map[string]string{
	"a session from a snapshot gets its secrets' values":       "pass --with-secrets",
	"a token is swapped in any header":                         "name an unusual header with header=",
	"a stored value goes to a host that Update adds":           "give the value again",
	"--secret works with the release's daemon":                 "restart the daemon",
	"an update to a rebuilt image succeeds and does nothing":   "leave the image out",
	"what a line of waxvm mcp allows stays when it is dropped": "allow it with create or update",
	"a retried ID takes other input":                           "give the same input, or none",
	"a call has several writers at once":                       "detach one before the next writes",
	"a replay that lacks output exits with the call's status":  "read exit_code and gaps from --json",
	"a call's -e stays in its named shell":                     "export the variable in the script",
	"a timeout kills what a finished call left running":        "kill the call",
	"a download ignores the umask":                             "download under umask 0",
	"a download writes into an existing .git":                  "pass --overwrite-git",
	"a forwarded desktop has no password":                      "read it with desktop-password",
	"a screenshot is readable by others":                       "chmod it",
	"awake sessions may have more memory than the machine":     "serve with --max-memory none",
	"Firecracker 1.14 to 1.16.0 runs guests":                   "put sessions to sleep, and install 1.16.1",
}

// inRelease returns the path of a file in the release's source.
func inRelease(t *testing.T, path string) string {
	t.Helper()
	if *releaseFlag == "" {
		t.Fatal("there is no -release; run these tests with `make compat`")
	}
	return filepath.Join(*releaseFlag, path)
}

// asRelease returns the same user with the release's waxvm, which finds the release's assets beside it.
func (c sessionCLI) asRelease() operator { return operator{c, inRelease(c.t, "bin")} }

// wantKept checks that today has each of the release's names, and that its description is the same.
func wantKept(t *testing.T, release, today map[string]string) {
	t.Helper()
	if len(release) == 0 {
		t.Fatal("found nothing in the release to check")
	}
	for name, was := range release {
		switch now, kept := today[name]; {
		case deliberateBreaks[name] != "":
		case !kept:
			t.Errorf("%s is gone", name)
		case now != was:
			t.Errorf("%s has changed from %s to %s", name, was, now)
		}
	}
}
