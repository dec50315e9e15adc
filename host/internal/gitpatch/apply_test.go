//go:build linux

package gitpatch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// git runs git in dir, without the user's settings or any repository above dir.
func git(t *testing.T, dir, stdin string, args ...string) error {
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w: %s", args, err, output)
	}
	return nil
}

// write makes a directory with the tree's files and links.
func (files tree) write(t *testing.T) (dir string) {
	dir = t.TempDir()
	for name, n := range files.withoutDirectories() {
		name = filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if n.mode == link {
			must(t, os.Symlink(n.data, name))
		} else {
			must(t, os.WriteFile(name, []byte(n.data), fs.FileMode(n.mode).Perm()))
		}
	}
	return dir
}

func (files tree) withoutDirectories() tree {
	files = maps.Clone(files)
	maps.DeleteFunc(files, func(_ string, n node) bool { return n.mode == directory })
	return files
}

// wantIn checks that a directory has exactly the tree's files and links, apart from its repository.
func (files tree) wantIn(t *testing.T, dir string) {
	t.Helper()
	got := tree{}
	must(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		relative := strings.TrimPrefix(name, dir+"/")
		switch {
		case err != nil:
		case relative == ".git":
			return fs.SkipDir
		case info.Mode().Type() == fs.ModeSymlink:
			target, err := os.Readlink(name)
			got[relative] = node{link, target}
			return err
		case !info.IsDir():
			data, err := os.ReadFile(name)
			got[relative] = node{map[bool]uint32{false: plain, true: executable}[info.Mode()&0o100 != 0], string(data)}
			return err
		}
		return err
	}))
	if want := files.withoutDirectories(); !maps.Equal(got, want) {
		t.Fatalf("got  %#v\nwant %#v", got, want)
	}
}

var (
	oddNames = []string{
		"a", "b", "c.txt", "a b", " lead", "trail ", "x b", "é", "\xff", "tab\t", "new\nline", "cr\r", `"quoted"`, `back\slash`,
		"-dash", "\x1b[2J", ".gitignore", "dev", "null", "a 2026-01-01 00:00:00",
	}
	oddLines = []string{
		"\n", "}\n", "}\n", "same\n", "crlf\r\n", "\r", " \n", "-- a/x\n", "++ b/x\n", "@@ -1 +1 @@\n", "diff --git a/x b/x\n",
		"\\ No newline at end of file\n", "GIT binary patch\n", "\xff\n", "no end",
	}
)

type generator struct{ *rand.Rand }

func pick[T any](g generator, all []T) T { return all[g.IntN(len(all))] }

func (g generator) lines(n int) (text string) {
	for range g.IntN(n + 1) {
		text += pick(g, []string{pick(g, oddLines), pick(g, oddLines), fmt.Sprintln(g.IntN(100))})
	}
	return text
}

func (g generator) node() node {
	noise := make([]byte, g.IntN(300))
	for i := range noise {
		noise[i] = byte(g.Int())
	}
	return pick(g, []node{
		{plain, g.lines(60)}, {plain, g.lines(60)}, {executable, g.lines(3)}, {plain, ""}, {plain, "\x00" + string(noise)},
		// Git looks through a link that becomes a directory, and gives up if it finds a loop or another link.
		{link, pick(g, oddNames) + ".missing"}, {link, "/"},
	})
}

// edit returns a node of the same type, which may differ.
func (g generator) edit(n node) node {
	if !n.regular() {
		return n
	}
	for range g.IntN(4) {
		start := g.IntN(len(n.data) + 1)
		n.data = n.data[:start] + g.lines(3) + n.data[min(len(n.data), start+g.IntN(20)):]
	}
	n.mode = pick(g, []uint32{n.mode, n.mode, plain, executable})
	return n
}

// place puts a node at a random path. It replaces whatever is in the way.
func (g generator) place(files tree, n node) (name string) {
	for range g.IntN(3) {
		name = path.Join(name, pick(g, oddNames[:g.IntN(len(oddNames))+1]))
		files[name] = node{mode: directory}
	}
	name = path.Join(name, pick(g, oddNames[:g.IntN(len(oddNames))+1]))
	maps.DeleteFunc(files, func(other string, _ node) bool { return strings.HasPrefix(other, name+"/") })
	files[name] = n
	return name
}

func (g generator) trees() (before, after tree, renames map[string]string) {
	before, renames = tree{}, map[string]string{}
	for range 40 {
		g.place(before, g.node())
	}
	after = maps.Clone(before)
	for _, name := range slices.Sorted(maps.Keys(before.withoutDirectories())) {
		if after[name] != before[name] {
			continue
		}
		switch g.IntN(6) {
		case 0:
			delete(after, name)
			g.place(after, g.node())
		case 1:
			after[name] = g.node()
		case 2:
			delete(after, name)
			renames[g.place(after, g.edit(before[name]))] = name
		default:
			after[name] = g.edit(before[name])
		}
	}
	maps.DeleteFunc(renames, func(to, from string) bool {
		return before[to].mode != 0 || after[from].mode != 0 || after[to].mode>>12 != before[from].mode>>12
	})
	return before, after, renames
}

func TestGitAppliesPatchesOfRandomTrees(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			before, after, renames := generator{rand.New(rand.NewPCG(seed, 0))}.trees()
			patch, err := compare(before, after, renames).patch(t)
			must(t, err)
			dir := before.write(t)
			if seed%2 == 0 {
				must(t, git(t, dir, "", "init", "--template="))
			}
			must(t, git(t, dir, patch, "apply", "--whitespace=nowarn"))
			after.wantIn(t, dir)
		})
	}
}

func TestPatchAppliesInReverse(t *testing.T) {
	before, after := tree{"binary": {plain, "\x00old"}, "text": {plain, "old"}}, tree{"binary": {plain, "\x00new"}, "text": {plain, "new\n"}}
	patch, err := compare(before, after, nil).patch(t)
	dir := after.write(t)
	must(t, errors.Join(err, git(t, dir, patch, "apply", "--reverse")))
	before.wantIn(t, dir)
}

func TestGitRefusesAPatchThatWasCutShort(t *testing.T) {
	before := tree{"a": {plain, "old\n"}}
	for _, last := range []node{{plain, "new\n"}, {plain, "new"}, {plain, "\x00"}, {executable, "old\n"}, {link, "b"}, {}} {
		g := newGuest().add("0", node{plain, ""}).report("a", before["a"], "a", last)
		g.err = errors.New("lost")
		patch, err := g.patch(t)
		dir := before.write(t)
		if !errors.Is(err, g.err) || git(t, dir, patch, "apply") == nil {
			t.Errorf("got %v, and git accepted %q", err, patch)
		}
		before.wantIn(t, dir)
	}
}

// Git refuses a whole patch for one path that it doesn't allow, so this test also shows that nothing is missing from the rules.
func TestGitAcceptsWhatIsNotLeftOut(t *testing.T) {
	after, kept := tree{}, tree{}
	for _, stem := range []string{".git", ".GiT", "git~1", "GIT~1", "git~2", ".g\u200cit", "\ufeff.git", ".gitmodules", "gitmod~4", "GI7EB~10", "~1234567"} {
		for i, end := range []string{"", ".", " . ", ":x", "::$INDEX_ALLOCATION", `\x`, "\u206f", "\xff", "\uffff", "x", ".x"} {
			for j, start := range []string{"", "d/", `d\`} {
				top := fmt.Sprint(len(after), "-", i, j)
				after[top+"-file/"+start+stem+end], after[top+"-link/"+start+stem+end] = node{plain, "x"}, node{link, "x"}
				after[top+"-dir/"+start+stem+end+"/link"] = node{link, "x"}
			}
		}
	}
	for name, n := range after {
		if !forbidden(name, n.mode == link) {
			kept[name] = n
		}
	}
	patch, err := compare(nil, after, nil).patch(t)
	dir := t.TempDir()
	must(t, errors.Join(err, git(t, dir, "", "init", "--template="), git(t, dir, patch, "-c", "core.protectHFS", "-c", "core.protectNTFS", "apply")))
	kept.wantIn(t, dir)
}
