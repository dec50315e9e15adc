//go:build linux

package files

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
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestFileTreesBothWays(t *testing.T) {
	const describe = `{ find . -type l -printf '%p %l\n' -o ! -type p -printf '%p %y %m %T@\n'; find . -type f -exec cksum {} +; } | LC_ALL=C sort`
	setUmask(t, 0)
	s := rig.SharedSession(t)
	ctx, here, there := rig.Context(t), t.TempDir(), rig.GuestDirWith(t, s, "")
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+w", here).Run() })
	want := rig.RunOnHost(t, here, `mkdir -p tree/locked tree/empty back; cd tree; seq 200000 >locked/big; : >"$(printf '\377 x')"
			echo hi >run; chmod 777 run; ln -s /etc/passwd link; mkfifo fifo; touch -d @1000000000.5 run locked; chmod 555 locked; `+describe)
	var last host.CopyProgress
	var skipped []string
	progress := func(p host.CopyProgress) {
		last = p
		if p.Skipped {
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
	rig.Must(t, s.Upload(ctx, here+"/tree", there, host.CopyOptions{Progress: progress}))
	check(rig.Output(t, rig.Script(t, s, "cd "+there+"/tree; "+describe)))
	if !slices.Equal(skipped, []string{"fifo"}) {
		t.Errorf("skipped %q", skipped)
	}
	rig.Must(t, s.Upload(ctx, here+"/tree/.", there+"/tree", host.CopyOptions{}))
	rig.Must(t, s.Upload(ctx, here+"/tree", there+"/new", host.CopyOptions{}))
	rig.Must(t, s.Chmod(ctx, there+"/new/run", fs.ModeSetuid|0o777))
	rig.Must(t, s.Download(ctx, there+"/new", here+"/back", host.CopyOptions{Progress: progress}))
	check(rig.RunOnHost(t, here+"/back/new", describe))
	rig.Must(t, s.Download(ctx, there+"/new/", here+"/named/", host.CopyOptions{Progress: progress}))
	check(rig.RunOnHost(t, here+"/named", describe))

	rig.Must(t, s.Upload(ctx, here+"/tree/run", there+"/one", host.CopyOptions{}))
	rig.Must(t, s.Download(ctx, there+"/one", here, host.CopyOptions{}))
	if data, err := os.ReadFile(here + "/one"); err != nil || string(data) != "hi\n" {
		t.Errorf("a single file came back as %q, %v", data, err)
	}
	wantError(t, s.Upload(ctx, here+"/one", there+"/none/", host.CopyOptions{}), fs.ErrNotExist)
	wantError(t, s.Download(ctx, there+"/one", here+"/none/", host.CopyOptions{}), fs.ErrNotExist)
	wantError(t, s.Upload(ctx, here+"/tree", there+"/one", host.CopyOptions{}), fs.ErrExist)
	wantError(t, s.Download(ctx, there+"/tree", here+"/one", host.CopyOptions{}), fs.ErrExist)
	wantError(t, s.Download(ctx, there+"/one", here+"/tree/fifo", host.CopyOptions{}), syscall.EINVAL)
}

// The source is a descriptor of a symbolic link, for which even stat reports a link.
func TestDownloadRefusesASourceThatStatsAsALink(t *testing.T) {
	s := rig.SharedSession(t)
	holder := s.Command(rig.Context(t), "python3", "-Suc", `
import os, signal, tempfile
link = tempfile.mkdtemp() + "/link"
os.symlink("/etc", link)
print(f"/proc/{os.getpid()}/fd/{os.open(link, os.O_PATH | os.O_NOFOLLOW)}")
signal.pause()`)
	source, here := strings.TrimSpace(rig.ReadUntil(t, rig.StartReading(t, holder), "\n")), t.TempDir()
	wantError(t, s.Download(rig.Context(t), source, here+"/copy", host.CopyOptions{}), syscall.EINVAL)
	if left, _ := os.ReadDir(here); len(left) > 0 {
		t.Errorf("the download made %v", left)
	}
}

func TestCopyLeavesFilesOut(t *testing.T) {
	const list = `find . -name .git -prune -o -type f -print | LC_ALL=C sort | tr '\n' ' '`
	s := rig.SharedSession(t)
	ctx, here := rig.Context(t), t.TempDir()
	there := rig.GuestDirWith(t, s, `git init -q app; cd app; mkdir -p src/out src/pipe; touch a.o src/a.o src/b.o src/b.c src/out/x src/film.mp4
		mkfifo src/pipe/.gitignore; printf '*.o\n/src/out\n' >.gitignore; git add -f src/b.o; ln -s app/src ../link`)
	options := host.CopyOptions{GitIgnore: true, Exclude: []string{"*.mp4"}}
	const want = "./.gitignore ./src/b.c ./src/b.o "

	rig.Must(t, s.Download(ctx, there+"/app", here, options))
	rig.WantHostOutput(t, here+"/app", list, want)
	rig.Must(t, s.Download(ctx, there[1:]+"/link", here+"/part", options)) // the rules above the source apply
	rig.WantHostOutput(t, here+"/part", list, "./b.c ./b.o ")

	rig.RunOnHost(t, here+"/app", "touch new.o new.mp4")
	rig.Must(t, s.Upload(ctx, here+"/app", there+"/up", options))
	rig.Must(t, s.CopyFrom(ctx, s, there+"/app", there+"/across", options))
	rig.WantOutput(t, s, "cd "+there+"/up; "+list+"; cd ../across; "+list+"; git diff --name-only", want+want)
}
