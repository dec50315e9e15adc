//go:build linux

package files

import (
	"context"
	"errors"
	"io/fs"
	"os/exec"
	"path"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// setUmask sets this process's umask until the test ends. The test must not be parallel.
func setUmask(t *testing.T, mask int) {
	old := syscall.Umask(mask)
	t.Cleanup(func() { syscall.Umask(old) })
}

// afterFiles returns options that call do once, when the copy has finished that many files.
func afterFiles(files int, do func()) host.CopyOptions {
	do = sync.OnceFunc(do)
	return host.CopyOptions{Progress: func(p host.CopyProgress) {
		if p.Files == files {
			do()
		}
	}}
}

// recordSkips returns options that also list the paths that are skipped, without their prefix.
func recordSkips(options host.CopyOptions, prefix string, skipped *[]string) host.CopyOptions {
	inner := options.Progress
	options.Progress = func(p host.CopyProgress) {
		if p.Skipped {
			*skipped = append(*skipped, p.Path[len(prefix):])
			slices.Sort(*skipped)
		}
		if inner != nil {
			inner(p)
		}
	}
	return options
}

// The tests of package treecopy cover each of these protections in detail.
func TestDownloadProtectsTheHost(t *testing.T) {
	s, ctx, here := rig.SharedSession(t), rig.Context(t), t.TempDir()
	there := rig.GuestDirWith(t, s, "mkdir .git; echo guest | tee .git/config file >/dev/null; chmod 777 file")
	rig.RunOnHost(t, here, "mkdir -p copy/.git; echo own | tee copy/.git/config outside >/dev/null; ln -s ../outside copy/file")
	setUmask(t, 0o027)
	var skipped []string
	rig.Must(t, s.Download(ctx, there+"/.", here+"/copy", recordSkips(host.CopyOptions{}, there+"/./", &skipped)))
	rig.WantHostOutput(t, here, "cat copy/.git/config outside copy/file; stat -c %a copy/file", "own\nown\nguest\n750\n")
	if !slices.Equal(skipped, []string{".git"}) {
		t.Errorf("skipped %q, want only .git", skipped)
	}
}

func TestCopyThatIsInterruptedAndRunAgain(t *testing.T) {
	const describe = `find . -mindepth 1 -printf '%p %m %T@\n' | LC_ALL=C sort`
	s, here := rig.SharedSession(t).As("1234:56"), t.TempDir() // root could write in a read-only directory
	there := rig.GuestDirWith(t, s.As(""), "chmod 777 .")
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+w", here).Run() })
	setUmask(t, 0)
	want := rig.RunOnHost(t, here, `mkdir -p tree/.git tree/locked tree/open back; cd tree; touch .git/1 .git/2 .git/3 locked/4 locked/5 open/6 open/7 open/8
		touch -d @1000000000 .git locked open; chmod 755 .git; chmod 555 locked; `+describe)
	twice := func(copy func(context.Context, string, string, host.CopyOptions) error, source, target string) {
		ctx, cancel := context.WithCancel(rig.Context(t))
		wantError(t, copy(ctx, source, target, afterFiles(1, cancel)), context.Canceled)
		rig.Must(t, copy(rig.Context(t), source, target, host.CopyOptions{}))
	}
	twice(s.Upload, here+"/tree", there)
	rig.WantOutput(t, s, "cd "+there+"/tree; "+describe, want)
	twice(s.Download, there+"/tree", here+"/back")
	rig.WantHostOutput(t, here+"/back/tree", describe, want)

	rig.Must(t, s.Upload(rig.Context(t), here+"/tree", there, host.CopyOptions{})) // over a directory that is read-only by now
	rig.WantOutput(t, s, "cd "+there+"/tree; "+describe, want)
}

func TestCopySkipsWhatVanishes(t *testing.T) {
	const tree = "mkdir tree; echo kept | tee tree/kept tree/gone >/dev/null; ln -s kept tree/link"
	s, ctx, here := rig.SharedSession(t), rig.Context(t), t.TempDir()
	there := rig.GuestDirWith(t, s, tree)
	rig.RunOnHost(t, here, tree)
	var skipped []string
	rig.Must(t, s.Download(ctx, there+"/tree", here+"/copy", recordSkips(afterFiles(0, func() {
		rig.WantOutput(t, s, "cd "+there+"/tree; rm gone link", "")
	}), there+"/tree/", &skipped)))
	rig.WantHostOutput(t, here, "ls -A copy", "kept\n")
	rig.Must(t, s.Upload(ctx, here+"/tree", there+"/copy", recordSkips(afterFiles(0, func() {
		rig.RunOnHost(t, here+"/tree", "rm gone link")
	}), here+"/tree/", &skipped)))
	rig.WantOutput(t, s, "ls -A "+there+"/copy", "kept\n")
	if !slices.Equal(skipped, []string{"gone", "gone", "link", "link"}) {
		t.Errorf("skipped %q", skipped)
	}

	// A copy fails if its whole source or its target disappears.
	for _, source := range []string{there + "/copy/kept", there + "/tree"} {
		wantError(t, s.Download(ctx, source, here+"/"+path.Base(source)+"2", afterFiles(0, func() { rig.WantOutput(t, s, "rm -r "+source, "") })), fs.ErrNotExist)
	}
	rig.RunOnHost(t, here, "ln -s kept tree/link")
	wantError(t, s.Upload(ctx, here+"/tree", there+"/lost", afterFiles(1, func() { _ = s.RemoveAll(ctx, there+"/lost") })), fs.ErrNotExist)
}

func TestCopyKeepsHoles(t *testing.T) {
	const describe = `cksum holes; [ $(stat -c %b holes) -lt 200 ] && echo sparse || echo filled`
	s, ctx, here := rig.SharedSession(t), rig.Context(t), t.TempDir()
	there := rig.GuestDirWith(t, s, "")
	want := rig.RunOnHost(t, here, "mkdir back; echo first >holes; truncate -s 1500001 holes; echo middle >>holes; truncate -s 3M holes; "+describe)
	rig.Must(t, s.Upload(ctx, here+"/holes", there, host.CopyOptions{}))
	rig.WantOutput(t, s, "cd "+there+"; "+describe, want)
	rig.Must(t, s.Download(ctx, there+"/holes", here+"/back", host.CopyOptions{}))
	rig.WantHostOutput(t, here+"/back", describe, want)
}

func TestFileWriteKeepsAttributes(t *testing.T) {
	const describe = `python3 -Sc 'import os
for f in "listed", "plain": print(f, oct(os.stat(f).st_mode), [(a, os.getxattr(f, a)) for a in sorted(os.listxattr(f))])'`
	s, ctx, here := rig.SharedSession(t), rig.Context(t), t.TempDir()
	// The directory's default ACL must not take the place of either file's own.
	there := rig.GuestDirWith(t, s, `: >listed; : >plain; chmod 640 plain; chown 1234:56 . *; python3 -Sc 'import os, struct
def acl(uid): return struct.pack("<I" + 5 * "HHi", 2, 1, 6, -1, 2, 6, uid, 4, 0, -1, 16, 6, -1, 32, 0, -1)
os.setxattr("listed", "user.note", b"a\0b")
os.setxattr("listed", "user.empty", b"")
os.setxattr("listed", "system.posix_acl_access", acl(77))
os.setxattr(".", "system.posix_acl_default", acl(88))'`)
	want := rig.Output(t, rig.Script(t, s, "cd "+there+"; "+describe))
	for _, user := range []string{"", "1234:56"} {
		rig.Must(t, errors.Join(s.As(user).WriteFile(ctx, there+"/listed", []byte("new"), 0), s.As(user).WriteFile(ctx, there+"/plain", []byte("new"), 0)))
	}
	rig.RunOnHost(t, here, ": >listed; chmod 660 listed")
	rig.Must(t, s.Upload(ctx, here+"/listed", there, host.CopyOptions{}))
	rig.WantOutput(t, s, "cd "+there+"; "+describe, want)
}

// The subtests of TestCopyOutlastsItsVMAndADrain each need a private host. They share one to save boots.
func TestCopyOutlastsItsVMAndADrain(t *testing.T) {
	t.Parallel()
	h, here := rig.OpenHost(t, host.Config{}), t.TempDir()
	s := rig.Create(t, h, "box", host.Spec{Memory: rig.MinMemory})
	const names = "1\n2\n3\n4\n5\n6\n7\n8\n9\n"
	rig.RunOnHost(t, here, "mkdir -p tree/sub; cd tree/sub; seq 9 | xargs touch")

	// Files in /dev/shm are certain to be lost with the VM.
	t.Run("a VMM that is killed", func(t *testing.T) {
		ctx := rig.Context(t)
		rig.Must(t, s.Wake(ctx))
		rig.Must(t, s.Upload(ctx, here+"/tree", "/dev/shm", afterFiles(1, rig.VMMProcess(t, s).Kill)))
		rig.WantOutput(t, s, "ls /dev/shm/tree/sub", names)
		wantError(t, s.Download(ctx, "/dev/shm", here+"/lost", afterFiles(0, rig.VMMProcess(t, s).Kill)), host.ErrInterrupted)
	})
	t.Run("a drain", func(t *testing.T) {
		ctx := rig.Context(t)
		rig.Must(t, s.Upload(ctx, here+"/tree", "/", host.CopyOptions{}))
		defer rig.HoldCuts()() // a drain does not wait for a client that is away
		// Both copies stop between two requests. No request is open then, so only the copy itself can hold up a drain.
		var stopped sync.WaitGroup
		stopped.Add(2)
		proceed, copies := make(chan struct{}), make(chan error, 2)
		stop := func() { stopped.Done(); <-proceed }
		go func() { copies <- s.Upload(ctx, here+"/tree", "/again", afterFiles(0, stop)) }()
		go func() { copies <- s.Download(ctx, "/tree", here+"/back", afterFiles(0, stop)) }()
		stopped.Wait()
		rig.PollUntil(t, "a drain begins before its deadline", func() bool {
			brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			if err := rig.Operator(h).Drain(brief); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the drain did not wait for the copies, but gave %v", err)
			}
			return rig.Load(t, h).Draining
		})
		local := rig.AsOperator(t, s) // a remote client would wait for the next host
		wantError(t, local.Upload(ctx, here+"/tree", "/late", host.CopyOptions{}), host.ErrDraining)
		close(proceed)
		rig.Must(t, errors.Join(<-copies, <-copies, rig.Operator(h).Drain(ctx)))
		rig.WantHostOutput(t, here, "ls back/sub", names)
	})
}
