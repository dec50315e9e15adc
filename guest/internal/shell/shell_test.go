//go:build linux

package shell

import (
	"slices"
	"strings"
	"testing"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Whatever a tenant reports, the shell keeps only entries with which its next call can start.
func FuzzReport(f *testing.F) {
	for _, variables := range []string{"export A=1\nexport B\nexport URL=//token@\nC='token'", `declare -x NUL=$'\000'` + "\ndeclare -x =x"} {
		f.Add("/\x00 A \x00/srv\x00\x00Aa=b\x00V" + variables + "\x00Ff\ncode\x00E")
	}
	f.Fuzz(func(t *testing.T, text string) {
		report, _ := parseReport(strings.NewReader(text))
		saved, current := decodeState(nil), tokens{"KEY": "token"}
		saved.env.apply(report.envChanges([]string{"A=0", "HOME=/root"}, []string{"A=0"}), maxSaved, hideTokens(current))
		definitions, _ := report.definitionChanges(byName([]string{defaultUmask}), []string{"PW=password"})
		saved.definitions.apply(definitions, maxSaved, hideTokens(current))
		saved.withTokens(current)
		for _, entry := range append(saved.env.list(), saved.definitions.list()...) {
			if nameOf(entry) == "" || strings.Contains(entry, "\x00") || len(entry) > maxEntry {
				t.Errorf("the shell has kept %.80q", entry)
			}
		}
	})
}

func TestShellOfAnEarlierReleaseKeepsItsVariables(t *testing.T) {
	saved := decodeState(&pb.Command{Env: [][]byte{[]byte("A=1"), []byte("HOME"), []byte("PWD=/srv"), []byte("SHELLOPTS=noglob")}})
	saved.env.apply([]string{"B=2"}, maxSaved, hideTokens())
	if got := saved.withTokens(nil).env.list(); !slices.Equal(got, []string{"A=1", "B=2", "HOME"}) {
		t.Errorf("got %q", got)
	}
}

func TestSavedTokensFollowTheirSecrets(t *testing.T) {
	saved, stored := decodeState(nil), new(pb.Command)
	atStart, atEnd := tokens{"A": "first", "GONE": "gone"}, tokens{"A": "second"}
	saved.env.apply([]string{"X=first,second", "Y=<gone>"}, maxSaved, hideTokens(atStart, atEnd))
	saved.encode(stored)
	if got := decodeState(stored).withTokens(tokens{"A": "third"}).env.list(); !slices.Equal(got, []string{"X=third,third", "Y=<>"}) {
		t.Errorf("got %q", got)
	}
}

func TestProfileKeepsTheImagesPath(t *testing.T) {
	for changed, want := range map[string]string{
		"/new:/bin:/games": "/new:/go:/sbin:/bin:/games",
		"/bin":             "/go:/sbin:/bin",
		"/other":           "/other:/go:/sbin:/bin",
	} {
		if got := restoreDirectories(changed, "/go:/sbin:/bin"); got != want {
			t.Errorf("%s gives %s, want %s", changed, got, want)
		}
	}
}

func TestSavedPathGainsWhatTheProfileGains(t *testing.T) {
	for _, c := range []struct{ own, before, after, want string }{
		{"/venv:/bin", "/bin", "/a:/b:/bin:/z", "/venv:/a:/b:/bin:/z"},
		{"/node18:/bin", "/node22:/bin", "/node22:/bin", "/node18:/bin"},
		{"/a:/bin", "/bin", "/a:/bin", "/a:/bin"},
		{"/nope", "/bin", "/a:/bin", "/nope:/a"},
		{"/nope", "", "", "/nope"},
	} {
		if got := addDirectories(c.own, c.before, c.after); got != c.want {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}

func TestCopiesOfACallsVariableAreUnset(t *testing.T) {
	const variable, alias, other = variablePrefix + "out", aliasPrefix + "c", variablePrefix + "other"
	r := report{hasDefinitions: true, definitions: []string{variable + "=out=/new/secret/x", alias + "=alias c='curl /new/secret'", other + "=other=1"}}
	changes, dropped := r.definitionChanges(byName([]string{variable + "=out=/old"}), []string{"APP=/new/secret"})
	if want := []string{alias, other + "=other=1", variable}; !slices.Equal(changes, want) || len(dropped) != 2 {
		t.Errorf("the changes are %q, want %q; dropped %q", changes, want, dropped)
	}
}

func TestAReportOfTooManyNamesIsRefused(t *testing.T) {
	if _, ok := parseReport(strings.NewReader("/\x00" + strings.Repeat("a ", 1<<20) + "\x00/\x00\x00E")); ok {
		t.Error("a million names were taken")
	}
}
