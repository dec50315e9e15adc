package gitpatch

import (
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestPatchReadsAsGitWritesIt(t *testing.T) {
	before := tree{"a b": {plain, "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12"}, "old": {plain, "x"}, "owner": {plain, ""}}
	after := tree{
		"a b": {plain, "one\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n"}, "é": {executable, "x"},
		"owner": {0o100600, ""}, "empty": {mode: directory}, "pipe": {mode: fifo},
	}
	const want = `diff --git a/a b b/a b
index OLD..NEW 100644
--- a/a b` + "\t\n+++ b/a b\t" + `
@@ -1,4 +1,4 @@
-1
+one
 2
 3
 4
@@ -9,4 +9,4 @@
 9
 10
 11
-12
\ No newline at end of file
+12
diff --git a/old "b/\303\251"
old mode 100644
new mode 100755
rename from old
rename to "\303\251"
`
	got, err := compare(before, after, map[string]string{"é": "old"}).patch(t)
	if got = regexp.MustCompile(`\w{40}\.\.\w{40}`).ReplaceAllString(got, "OLD..NEW"); err != nil || got != want {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestRepositoriesAreLeftOut(t *testing.T) {
	file := node{plain, "x"}
	for _, name := range []string{".git", ".git/hooks/pre-commit", "a/b/.GIT/config", "GIT~1/config", ".git. /config", ".git:x", `a\.git\config`,
		".g\u200dit/config", `..\outside`, `\outside`, "."} {
		for _, g := range []*guest{
			newGuest().add(name, file), newGuest().add(name, node{link, "x"}),
			newGuest().report(name, file, "", node{}), newGuest().report(name, file, name, node{executable, "y"}),
		} {
			if patch, err := g.patch(t); patch != "" || err != nil {
				t.Errorf("%q gave %v and %q", name, err, patch)
			}
		}
	}
	for _, name := range []string{".gitignore", ".github/x", "a.git", "git~2", ".gitmodules", "...", `a\b`} {
		if patch, err := newGuest().add(name, file).patch(t); patch == "" || err != nil {
			t.Errorf("%q gave %v and %q", name, err, patch)
		}
	}
	patch, err := newGuest().report("a", file, ".GIT/a", node{plain, "y"}).patch(t)
	if err != nil || !strings.Contains(patch, "deleted file") || strings.Contains(patch, "GIT") {
		t.Errorf("a move into a repository gave %v and %q", err, patch)
	}
}

func TestDangerousDiffsAreRefused(t *testing.T) {
	file, outside := node{plain, "x"}, node{link, "/etc"}
	for says, guests := range map[string][]*guest{
		"through a symbolic link": {
			newGuest().add("a", outside).add("a/b/victim", file),
			newGuest().add("A", outside).add("a/victim", file),
			newGuest().add("A/b/first", file).add("a", outside),
			newGuest().add("e\u0301", outside).add("\u00e9/victim", file),
			newGuest().add("a", outside).report("b", file, "a/victim", file),
			newGuest().report("users-link", file, "a", file).add("a/victim", file),
		},
		"twice": {
			newGuest().add("a", file).report("a", file, "victim", file),
			newGuest().report("z", file, "a", file).report("z", file, "victim", file),
		},
		"git refuses one of those names": {
			newGuest().report("victim", file, ".GIT/hooks/x", file),
			newGuest().report(".GIT/config", file, "victim", file),
		},
	} {
		for i, g := range guests {
			if patch, err := g.patch(t); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(patch, "victim") {
				t.Errorf("%s, case %d: got %v and %q", says, i, err, patch)
			}
		}
	}
}

func TestLimits(t *testing.T) {
	huge := &pb.Difference{New: &pb.FileVersion{Path: []byte("core"), Mode: plain, Size: maxFileSize + 1}, ContentsFollow: true}
	if _, err := newGuest().send(huge).patch(t); !errors.Is(err, hosterr.ErrExhausted) || !strings.Contains(err.Error(), `"core"`) {
		t.Errorf("a huge file gave %v", err)
	}
	patch, err := newGuest().add("a", node{plain, strings.Repeat("\n", maxLines+1)}).patch(t)
	if err != nil || !strings.Contains(patch, "GIT binary patch") {
		t.Errorf("a file of many lines gave %v and %.200q", err, patch)
	}
	var paths pathSet
	for i := 0; err == nil && i <= maxPaths; i++ {
		err = paths.name(strconv.Itoa(i))
	}
	if !errors.Is(err, hosterr.ErrExhausted) {
		t.Errorf("too many paths gave %v", err)
	}
}

var namingLine = regexp.MustCompile(`(?m)^(?:diff --git ("[^\n]*?[^\\](?:\\\\)*"|a/[^\n]*?) ("b/[^\n]*"|b/[^\n]*)|rename (?:from|to) ([^\n]*))$`)

// The fuzzer plays a hostile guest that reports two differences. The names have no spaces, so that the test can parse them.
func FuzzPatchStaysInside(f *testing.F) {
	f.Add("a", "b", "b/c", uint8(2), "../x")
	f.Add("../a", ".git/x", "/etc", uint8(0), "\ndiff --git a/../x b/../x\n")
	f.Add("a\nrename\tto", "é", "\"", uint8(21), "\x00")
	f.Fuzz(func(t *testing.T, from, to, next string, modes uint8, data string) {
		if strings.Contains(from+to+next, " ") {
			return
		}
		nodes := []node{{}, {plain, data}, {link, data}, {executable, data + "x"}}
		patch, _ := newGuest().report(from, nodes[modes>>2&3], to, nodes[modes&3]).add(next, nodes[1+modes>>4%3]).patch(t)
		var last string
		for _, match := range namingLine.FindAllStringSubmatch(patch, -1) {
			for i, name := range match[1:] {
				if name == "" {
					continue
				}
				if name[0] == '"' {
					name, _ = strconv.Unquote(name)
				}
				if i < 2 {
					name = name[len("a/"):]
				}
				inRepository := slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git")
				if !fs.ValidPath(strings.ToValidUTF8(name, "?")) || inRepository || !slices.Contains([]string{from, to, next}, name) {
					t.Fatalf("the patch names %q:\n%s", name, patch)
				}
				last = name
			}
		}
		if modes&3 != 0 && last == next && strings.HasPrefix(next, to+"/") && !forbidden(to, modes&3 == 2) {
			t.Fatalf("the patch writes through %q:\n%s", to, patch)
		}
	})
}
