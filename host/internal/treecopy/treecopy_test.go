//go:build linux

package treecopy

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// These tests download from a directory of this machine, which stands in for the guest.

// run runs a shell script in dir, and returns its output.
func run(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// dirWith returns a temporary directory that a script has filled.
func dirWith(t *testing.T, script string) string {
	t.Helper()
	dir := t.TempDir()
	t.Cleanup(func() { run(t, dir, "chmod -R u+w .") })
	run(t, dir, script)
	return dir
}

func wantOutput(t *testing.T, dir, script, want string) {
	t.Helper()
	if got := run(t, dir, script); got != want {
		t.Errorf("%s printed\n%s\nwant\n%s", script, got, want)
	}
}

// wantCopy makes a copy, and checks its error against want, which may be nil.
func wantCopy(t *testing.T, source, target string, options Options, want error) {
	t.Helper()
	if err := download(t.Context(), localSource{}, source, target, options); !errors.Is(err, want) {
		t.Fatalf("copy %s to %s: got %v, want %v", source, target, err, want)
	}
}

// setUmask sets this process's umask until the test ends. The test must not be parallel.
func setUmask(t *testing.T, mask int) {
	old := syscall.Umask(mask)
	t.Cleanup(func() { syscall.Umask(old) })
}

// afterFiles returns options that call do once, when the copy has finished that many files.
func afterFiles(files int, do func()) Options {
	do = sync.OnceFunc(do)
	return Options{Progress: func(p Progress) {
		if p.Files == files {
			do()
		}
	}}
}

// A recorder keeps the progress reports of a copy.
type recorder struct {
	last    Progress
	skipped map[string][]string // sorted paths, by reason
}

// options returns options that record each report, with prefix removed from its path, and then pass it to inner.
func (r *recorder) options(prefix string, inner Options) Options {
	r.skipped = map[string][]string{}
	return Options{Progress: func(p Progress) {
		r.last = p
		if p.SkipReason != "" {
			r.skipped[p.SkipReason] = append(r.skipped[p.SkipReason], strings.TrimPrefix(p.Path, prefix))
			slices.Sort(r.skipped[p.SkipReason])
		}
		if inner.Progress != nil {
			inner.Progress(p)
		}
	}}
}

func (r *recorder) wantSkipped(t *testing.T, reason string, want ...string) {
	t.Helper()
	if len(r.skipped) != 1 || !slices.Equal(r.skipped[reason], want) {
		t.Errorf("skipped %q, want only %q because %s", r.skipped, want, reason)
	}
}

const describe = `{ find . -type l -printf '%p %l\n' -o ! -type p -printf '%p %y %m %T@\n'; find . -type f -exec cksum {} +; } | LC_ALL=C sort`

func TestTree(t *testing.T) {
	setUmask(t, 0)
	from := dirWith(t, `mkdir locked empty; seq 1000 >locked/big; : >"$(printf '\377 x')"; echo hi >run; chmod 777 run
		ln -s /etc/passwd link; mkfifo fifo; touch -d @1000000000.5 run locked; chmod 555 locked`)
	want := run(t, from, describe)
	run(t, from, "chmod u+s run")
	to := dirWith(t, "")
	var r recorder
	wantCopy(t, from, to+"/copy", r.options(from+"/", Options{}), nil)
	wantOutput(t, to+"/copy", describe, want)
	r.wantSkipped(t, SkipSpecial, "fifo")
	if p := r.last; p.Files != 4 || p.TotalFiles != 4 || p.Bytes != 3896 || p.TotalBytes != 3896 {
		t.Errorf("the last report is %+v, want 4 files of 3896 bytes", p)
	}
}

func TestWhereTheCopyGoes(t *testing.T) {
	from := dirWith(t, "mkdir tree; echo new >tree/f")
	for _, c := range []struct {
		source, target string
		want           string // the file with the new contents
		err            error
	}{
		{"tree", "dir", "./dir/tree/f\n", nil},
		{"tree/.", "dir", "./dir/f\n", nil},
		{"tree/", "new/", "./new/f\n", nil},
		{"tree/f", "dir", "./dir/f\n", nil},
		{"tree/f", "new", "./new\n", nil},
		{"tree/f", "link", "./file\n", nil},
		{"tree/f", "new/", "", fs.ErrNotExist},
		{"tree/f", "fifo", "", syscall.EINVAL},
		{"tree", "file", "", fs.ErrExist},
	} {
		to := dirWith(t, "mkdir dir; echo old >file; ln -s file link; mkfifo fifo")
		wantCopy(t, from+"/"+c.source, to+"/"+c.target, Options{}, c.err)
		wantOutput(t, to, "find . -type f -exec grep -l new {} + || :", c.want)
	}
}

func TestUmask(t *testing.T) {
	from := dirWith(t, "mkdir -m 777 open private; mkdir -m 555 locked; : >f; chmod 777 f")
	to := dirWith(t, "mkdir -m 700 private")
	setUmask(t, 0o027)
	wantCopy(t, from+"/.", to, Options{}, nil)
	wantOutput(t, to, "stat -c '%a %n' *", "750 f\n550 locked\n750 open\n700 private\n")
}

func TestInterruptedAndRunAgain(t *testing.T) {
	setUmask(t, 0)
	from := dirWith(t, `mkdir tree; cd tree; mkdir .git locked open; touch .git/1 .git/2 .git/3 locked/4 locked/5 open/6 open/7 open/8
		touch -d @1000000000 .git locked open; chmod 555 locked`)
	to := dirWith(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := download(ctx, localSource{}, from+"/tree", to, afterFiles(1, cancel)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}
	wantOutput(t, to, "ls -A tree", "locked\nopen\n") // a partial .git would be skipped next time
	wantCopy(t, from+"/tree", to, Options{}, nil)
	wantOutput(t, to+"/tree", describe, run(t, from+"/tree", describe))
}

func TestFileHasNoNameUntilWhole(t *testing.T) {
	from, to := dirWith(t, "echo text >f"), dirWith(t, "")
	wantCopy(t, from+"/f", to, Options{Progress: func(p Progress) {
		if entries, _ := os.ReadDir(to); p.Files == 0 && len(entries) > 0 {
			t.Errorf("a kill would leave %v", entries)
		}
	}}, nil)
	wantOutput(t, to, "cat f", "text\n")
}

func TestVanishingFiles(t *testing.T) {
	from := dirWith(t, "mkdir tree; echo kept | tee tree/kept tree/gone >/dev/null; ln -s kept tree/link")
	to := dirWith(t, "")
	var r recorder
	wantCopy(t, from+"/tree", to, r.options(from+"/tree/", afterFiles(0, func() { run(t, from, "rm tree/gone tree/link") })), nil)
	wantOutput(t, to, "ls -A tree", "kept\n")
	r.wantSkipped(t, SkipVanished, "gone", "link")
	if p := r.last; p.Files != 1 || p.TotalFiles != 1 || p.Bytes != 5 || p.TotalBytes != 5 {
		t.Errorf("the last report is %+v, want 1 file of 5 bytes", p)
	}

	// A source that vanishes as a whole is an error.
	for _, source := range []string{to + "/tree/kept", from + "/tree"} {
		wantCopy(t, source, dirWith(t, ""), afterFiles(0, func() { run(t, from, "rm -r "+source) }), fs.ErrNotExist)
	}
}

func TestZerosBecomeHoles(t *testing.T) {
	from := dirWith(t, "{ echo first; head -c 1500001 /dev/zero; echo middle; head -c 1M /dev/zero; } >f")
	to := dirWith(t, "")
	wantCopy(t, from+"/f", to, Options{}, nil)
	wantOutput(t, to, `cksum f; [ $(stat -c %b f) -lt 200 ] && echo sparse || echo filled`, run(t, from, "cksum f")+"sparse\n")
}

func TestDepthLimit(t *testing.T) {
	deepest := strings.Repeat("d/", maxDepth)
	from, to := dirWith(t, "mkdir -p "+deepest), dirWith(t, "")
	wantCopy(t, from, to+"/fits", Options{}, nil)
	run(t, from, "mkdir "+deepest+"d")
	wantCopy(t, from, to+"/too-deep", Options{}, hosterr.ErrExhausted)
	wantOutput(t, to, "ls; test -d fits/"+deepest, "fits\n")
}

func TestGitRepositoriesAreProtected(t *testing.T) {
	from := dirWith(t, `for git in .git .GIT deep/er/.git worktree/.bare linked/real common fresh/.git; do
			mkdir -p $git/hooks; echo guest >$git/hooks/pre-commit
		done
		mkdir module; echo guest | tee module/.git worktree/.git linked/.git .gitignore >/dev/null`)
	to := dirWith(t, `for git in .git deep/er/.git worktree/.bare linked/real common; do mkdir -p $git; echo own >$git/HEAD; done
		mkdir module; echo own >module/.git; ln -s real linked/.git
		echo 'gitdir: ./.bare' >worktree/.git; echo ../../common >worktree/.bare/commondir`)
	var r recorder
	wantCopy(t, from+"/.", to, r.options(from+"/./", Options{}), nil)
	wantOutput(t, to, "grep -rl guest . | LC_ALL=C sort", "./.gitignore\n./fresh/.git/hooks/pre-commit\n")
	r.wantSkipped(t, SkipGit, ".GIT", ".git", "common", "deep/er/.git", "linked/.git", "linked/real", "module/.git", "worktree/.bare", "worktree/.git")

	// The caller can ask for a repository by naming it, or with OverwriteGit.
	wantCopy(t, from+"/.git", to, Options{}, nil)
	wantCopy(t, from+"/deep", to, Options{OverwriteGit: true}, nil)
	wantOutput(t, to, "cat .git/hooks/pre-commit deep/er/.git/hooks/pre-commit", "guest\nguest\n")
}

// A first copy plants links. Later copies have a file and a directory in their places.
func TestPlantedLinksAreNotFollowed(t *testing.T) {
	to := dirWith(t, "mkdir outside target; echo safe >outside/f; ln outside/f target/hard")
	from := dirWith(t, `mkdir -p 1 2 3/dir; ln -s `+to+`/outside/f 1/file; ln -s ../outside 1/dir
		echo bad | tee 2/file 2/hard 3/dir/f >/dev/null`)
	wantCopy(t, from+"/1/.", to+"/target", Options{}, nil)
	wantCopy(t, from+"/2/.", to+"/target", Options{}, nil)
	wantCopy(t, from+"/3/.", to+"/target", Options{}, fs.ErrExist)
	wantCopy(t, from+"/3/dir", to+"/target", Options{}, fs.ErrExist)
	wantOutput(t, to, "ls -A outside; cat outside/f target/file target/hard", "f\nsafe\nbad\nbad\n")
}

func TestDirectoryThatBecomesALinkDuringTheCopy(t *testing.T) {
	from, to := dirWith(t, "mkdir x; echo bad >x/f"), dirWith(t, "mkdir outside")
	swap := sync.OnceValue(func() error {
		return errors.Join(os.Rename(to+"/copy/x", to+"/copy/y"), os.Symlink("../outside", to+"/copy/x"))
	})
	// The first report of bytes comes after the directory is made, and before the file gets its name.
	err := download(t.Context(), localSource{}, from, to+"/copy", Options{Progress: func(p Progress) {
		if p.Bytes > 0 && swap() != nil {
			t.Error(swap())
		}
	}})
	if err == nil {
		t.Error("the copy succeeded")
	}
	wantOutput(t, to, "ls -A outside", "")
}
