//go:build linux

package treecopy

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// isolateGit keeps this machine's settings from git.
func isolateGit(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	run(t, "/", "git config --global user.name test; git config --global user.email test@example.com")
}

// scanned lists the files and links that a copy of dir would write.
func scanned(t *testing.T, dir string, options Options) (names []string) {
	t.Helper()
	info, err := os.Stat(dir)
	if err != nil {
		t.Fatal(err)
	}
	found, err := scan(t.Context(), localSource{}, dir, info, options)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range append(found.files, found.links...) {
		names = append(names, e.name)
	}
	slices.Sort(names)
	return names
}

// wantAsGit checks that a copy of dir has just the files that git tracks or would add, and that an Ignorer agrees.
func wantAsGit(t *testing.T, dir, about string) {
	t.Helper()
	want := strings.FieldsFunc(run(t, dir, "git ls-files -z --cached --others --exclude-standard 2>/dev/null"), func(r rune) bool { return r == 0 })
	slices.Sort(want)
	if got := scanned(t, dir, Options{GitIgnore: true, Exclude: []string{".git"}}); !slices.Equal(got, want) {
		t.Errorf("%s: the copy has\n%q\nand git has\n%q", about, got, want)
	}
	ig := &Ignorer{top: dir}
	if err := ig.start(t.Context(), localSource{}); err != nil {
		t.Fatal(err)
	}
	for _, name := range scanned(t, dir, Options{Exclude: []string{".git"}}) {
		if ignored, err := ig.Ignores(t.Context(), name, false); err != nil || ignored == slices.Contains(want, name) {
			t.Errorf("%s: an Ignorer says %t (%v) of %q, and git says otherwise", about, ignored, err, name)
		}
	}
}

const project = `
	mkdir -p src/gen src/deep/gen build/keep docs/a/b logs
	touch a.log keep.log src/a.log src/gen/x src/deep/gen/x src/todo todo build/out build/keep/tracked build/keep/new 'space ' space
	touch docs/x.pdf docs/a/b/x.pdf '#hash' '!bang' é.txt e.txt src/deep/secret forced.log logs/1 logs/keep "$(printf %0200d 0).log"
	ln -s src gen; ln -s ../../patterns docs/.gitignore; echo '*' >../patterns
	printf '\357\273\277*.log\r\n!keep.log\r\n#hash\n\\!bang\n/todo  \ngen/\nbuild\n!build/out\ndocs/**/b/*.pdf\nspace\\ \n?.txt\nlogs/*\n!logs/keep\r' >.gitignore
	printf '!a.log\n!/gen\n' >src/.gitignore; echo '!new' >build/keep/.gitignore
	git add -f 0*.log build/keep/tracked; git add -fN forced.log
	printf 'secret\nkeep.log\n' >"$(git rev-parse --git-path info/exclude)"
`

func TestGitIgnoreAgreesWithGit(t *testing.T) {
	isolateGit(t)
	for about, setUp := range map[string]string{
		"a repository": "git init -q r; cd r" + project,
		"index 2":      "git init -q r; cd r" + project + "git add -f forced.log; git commit -qm first; git update-index --index-version 2",
		"index 4":      "git init -q r; cd r" + project + "git update-index --index-version 4",
		"SHA-256":      "git init -q --object-format=sha256 r; cd r" + project,
		"a worktree":   "git init -q main; git -C main commit -qm first --allow-empty; git -C main worktree add -q ../r; cd r" + project,
	} {
		dir := dirWith(t, setUp+"\nln -s r/src/deep ../link")
		for _, source := range []string{"/r", "/r/src", "/r/docs/.", "/link"} {
			wantAsGit(t, dir+source, about+", at "+source)
		}
	}
}

func TestRandomPatternsAgreeWithGit(t *testing.T) {
	isolateGit(t)
	// Each subdirectory has the same files, and its own patterns.
	dir, random := dirWith(t, "git init -q"), rand.New(rand.NewPCG(1, 2))
	pieces := strings.Fields(`a a b b ab / / / * * ? **/ /** [ab] [!a] [^b] [a-b] [b-a] []a] [a-] [[:alpha:]] [[:no:]] [[:a] [\]] [ ] \ \a - !`)
	for i := range 150 {
		var text string
		for range 3 {
			var line string
			for range 1 + random.IntN(4) {
				line += pieces[random.IntN(len(pieces))]
			}
			// Git's versions differ about "a**/b", and its manual says nothing of "**\/".
			if before, _, found := strings.Cut(line, "**"); !found || strings.Trim(before, "!") == "" || strings.HasSuffix(before, "/") {
				text += strings.ReplaceAll(line, `*\/`, "*/") + "\n"
			}
		}
		top := fmt.Sprint(dir, "/", i, "/")
		err := os.MkdirAll(top+"a/b/a", 0o755)
		for _, name := range strings.Fields(".gitignore b ab ] - a/a a/ab a/b/b a/b/a/b") {
			if err == nil {
				err = os.WriteFile(top+name, []byte(text), 0o644)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	wantAsGit(t, dir, "random patterns")
}

func TestFilterDecisions(t *testing.T) {
	isolateGit(t)
	dir := dirWith(t, `mkdir -p plain/dist repo/dist repo/nested; touch plain/a.o plain/dist/a.o plain/dist/b plain/.env '#'
		printf '*.o\n.env\n' >plain/.gitignore
		cd repo; mkdir -p .git/refs nested/.git; touch .git/refs/dist dist/a dist/a.o nested/a.o nested/b
		printf 'dist/\n*.o\n.git\n' >.gitignore; echo b >nested/.gitignore`)
	for _, c := range []struct {
		source  string
		options Options
		want    string
	}{
		{"plain", Options{Exclude: []string{"*.o", ".*"}}, "dist/b"},
		{"plain", Options{Exclude: []string{"./a.o", ".*", "b/"}}, "dist/a.o dist/b"},
		{"plain", Options{Exclude: []string{"!.env", "dist/"}, GitIgnore: true}, ".env .gitignore"},
		{"plain/dist", Options{GitIgnore: true}, "a.o b"},
		{"plain/a.o", Options{Exclude: []string{"*"}, GitIgnore: true}, "."},
		{"repo", Options{Exclude: []string{".gitignore", "dist"}, GitIgnore: true}, ".git/refs/dist nested/a.o"},
		{"repo", Options{Exclude: []string{".gitignore", ".git/refs", "nested"}}, "dist/a dist/a.o"},
		{"repo/dist", Options{GitIgnore: true}, "a"},
		{"repo/.git/refs", Options{GitIgnore: true}, "dist"},
	} {
		if got := strings.Join(scanned(t, dir+"/"+c.source, c.options), " "); got != c.want {
			t.Errorf("%s with %+v gives %q, want %q", c.source, c.options, got, c.want)
		}
	}
}

func TestFilterRefusals(t *testing.T) {
	isolateGit(t)
	dir, to := dirWith(t, `mkdir -p big/inner bad/.git; yes | head -c 600000 | tee big/.gitignore >big/inner/.gitignore
		echo nonsense >bad/.git/index; git init -q split; cd split; touch a; git add a; git update-index --split-index`), t.TempDir()
	wantCopy(t, dir+"/big", to, Options{GitIgnore: true}, hosterr.ErrExhausted)
	for _, pattern := range []string{"", "a[b", `a\`} {
		wantCopy(t, dir+"/big", to, Options{Exclude: []string{pattern}}, fs.ErrInvalid)
	}
	for name, want := range map[string]string{"bad": "index is damaged", "split": "--no-split-index"} {
		if err := download(t.Context(), localSource{}, dir+"/"+name, to, Options{GitIgnore: true}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for %s, got %v", name, err)
		}
	}
	wantOutput(t, to, "ls -A", "")
}
