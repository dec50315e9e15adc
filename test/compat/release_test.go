//go:build linux && compat && slow

package compat

import (
	"flag"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

var releaseFlag = flag.String("release", "", "the `directory` in which test/compat/release has built the release")

// deliberateBreaks lists the commands, flags, variables and snippets of the release's manual that no longer work.
// The key is the name that these tests report. The value is the upgrade step, which the changelog must give too.
var deliberateBreaks = map[string]string{}

// inRelease returns the path of a file in the release's source.
func inRelease(t *testing.T, path string) string {
	t.Helper()
	if *releaseFlag == "" {
		t.Fatal("there is no -release; run these tests with `make compat`")
	}
	return filepath.Join(*releaseFlag, path)
}

// releaseInstallation returns the same user with the release's waxvm, which finds the release's assets beside it.
func releaseInstallation(c rig.CLI) installation { return installation{c, inRelease(c.T, "bin")} }

// wantKept checks that each name in release is also in today, with the same description.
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
