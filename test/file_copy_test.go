//go:build linux

package test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// fileScript runs a script in a directory of this machine.
func fileScript(t *testing.T, dir, text string) string {
	t.Helper()
	cmd := exec.CommandContext(testContext(t), "sh", "-ec", text)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", text, err, out)
	}
	return string(out)
}

func TestFileTreesBothWays(t *testing.T) {
	const describe = `{ find . -type l -printf '%p %l\n' -o ! -type p -printf '%p %y %m %T@\n'; find . -type f -exec cksum {} +; } | LC_ALL=C sort`
	setUmask(t, 0)
	eachShared(t, func(t *testing.T, s *host.Session) {
		ctx, here, there := testContext(t), t.TempDir(), filesIn(t, s, "")
		t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+w", here).Run() })
		want := fileScript(t, here, `mkdir -p tree/locked tree/empty back; cd tree; seq 200000 >locked/big; : >"$(printf '\377 x')"
			echo hi >run; chmod 777 run; ln -s /etc/passwd link; mkfifo fifo; touch -d @1000000000.5 run locked; chmod 555 locked; `+describe)
		var last host.CopyProgress
		var skipped []string
		progress := func(p host.CopyProgress) {
			if last = p; p.Skipped {
				skipped = append(skipped, filepath.Base(p.Path))
			}
		}
		check := func(got string) {
			t.Helper()
			if got != want {
				t.Errorf("the copy is\n%s\nwant\n%s", got, want)
			}
			if last.Files != 4 || last.TotalFiles != 4 || last.Bytes != 1288898 || last.TotalBytes != 1288898 {
				t.Errorf("the last report is %+v", last)
			}
		}
		must(t, s.Upload(ctx, here+"/tree", there, host.CopyOptions{Progress: progress}))
		check(output(t, script(t, s, "cd "+there+"/tree; "+describe)))
		if !slices.Equal(skipped, []string{"fifo"}) {
			t.Errorf("skipped %q", skipped)
		}
		must(t, s.Upload(ctx, here+"/tree/.", there+"/tree", host.CopyOptions{}))
		must(t, s.Upload(ctx, here+"/tree", there+"/new", host.CopyOptions{}))
		must(t, s.Chmod(ctx, there+"/new/run", fs.ModeSetuid|0o777))
		must(t, s.Download(ctx, there+"/new", here+"/back", host.CopyOptions{Progress: progress}))
		check(fileScript(t, here+"/back/new", describe))
		must(t, s.Download(ctx, there+"/new/", here+"/named/", host.CopyOptions{Progress: progress}))
		check(fileScript(t, here+"/named", describe))

		must(t, s.Upload(ctx, here+"/tree/run", there+"/one", host.CopyOptions{}))
		must(t, s.Download(ctx, there+"/one", here, host.CopyOptions{}))
		if data, err := os.ReadFile(here + "/one"); err != nil || string(data) != "hi\n" {
			t.Errorf("a single file came back as %q, %v", data, err)
		}
		fileErr(t, s.Upload(ctx, here+"/one", there+"/none/", host.CopyOptions{}), fs.ErrNotExist)
		fileErr(t, s.Download(ctx, there+"/one", here+"/none/", host.CopyOptions{}), fs.ErrNotExist)
		fileErr(t, s.Upload(ctx, here+"/tree", there+"/one", host.CopyOptions{}), fs.ErrExist)
		fileErr(t, s.Download(ctx, there+"/tree", here+"/one", host.CopyOptions{}), fs.ErrExist)
		fileErr(t, s.Download(ctx, there+"/one", here+"/tree/fifo", host.CopyOptions{}), syscall.EINVAL)
	})
}

// A first download plants links, and a second has a file and a directory in their places.
func TestFileDownloadStaysInside(t *testing.T) {
	s, ctx, here := sharedSession(t), testContext(t), t.TempDir()
	fileScript(t, here, "mkdir outside target; echo safe >outside/f")
	there := filesIn(t, s, strings.ReplaceAll(`mkdir -p 1 2 3/dir; ln -s OUT/f 1/file; ln -s ../outside 1/dir
		echo bad >2/file; echo bad >3/dir/f`, "OUT", here+"/outside"))
	must(t, s.Download(ctx, there+"/1/.", here+"/target", host.CopyOptions{}))
	must(t, s.Download(ctx, there+"/2/.", here+"/target", host.CopyOptions{}))
	fileErr(t, s.Download(ctx, there+"/3/.", here+"/target", host.CopyOptions{}), fs.ErrExist)
	fileErr(t, s.Download(ctx, there+"/3/dir", here+"/target", host.CopyOptions{}), fs.ErrExist)
	if got := fileScript(t, here, "ls -A outside; cat outside/f target/file"); got != "f\nsafe\nbad\n" {
		t.Errorf("the directories hold %q", got)
	}
}

// A descriptor that holds a link itself makes even stat see a link.
func TestDownloadNeverMakesItsTopALink(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		holder := s.Command(testContext(t), "python3", "-Suc", `
import os, signal, tempfile
link = tempfile.mkdtemp() + "/link"
os.symlink("/etc", link)
print(f"/proc/{os.getpid()}/fd/{os.open(link, os.O_PATH | os.O_NOFOLLOW)}")
signal.pause()`)
		source, here := strings.TrimSpace(readUntil(t, startReading(t, holder), "\n")), t.TempDir()
		fileErr(t, s.Download(testContext(t), source, here+"/copy", host.CopyOptions{}), syscall.EINVAL)
		if left, _ := os.ReadDir(here); len(left) > 0 {
			t.Errorf("the download made %v", left)
		}
	})
}
