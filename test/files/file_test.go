//go:build linux

package files

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// wantError checks that an operation has failed with want, which may be nil.
func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

// A hookReader is an empty reader that calls a function when it is read.
type hookReader func()

func (h hookReader) Read([]byte) (int, error) {
	h()
	return 0, io.EOF
}

func TestFileSystemConforms(t *testing.T) {
	s := rig.SharedSession(t)
	dir := rig.GuestDirWith(t, s, "mkdir d; echo a >d/a; : >empty; ln -s d/a link")
	sub, err := fs.Sub(s.FS(rig.Context(t)), dir[1:])
	rig.Must(t, err)
	rig.Must(t, fstest.TestFS(sub, "d/a", "empty", "link"))
}

func TestFileOperations(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "")
	odd := dir + "/a/b/\xff\n*"
	rig.Must(t, s.MkdirAll(ctx, dir+"/a/b", 0o777))
	rig.Must(t, s.WriteFile(ctx, dir[1:]+"/f", []byte("0123456789"), 0o666))
	rig.Must(t, s.Rename(ctx, dir+"/f", odd))
	rig.Must(t, s.Symlink(ctx, "b/\xff\n*", dir+"/a/link"))
	rig.WantOutput(t, s, "cd "+dir+"; stat -L -c %a a/b a/link; cat a/link", "755\n644\n0123456789")
	rig.Must(t, s.Chmod(ctx, odd, fs.ModeSetuid|0o700))
	entries, err := s.ReadDir(ctx, dir+"/a/b")
	if err != nil || len(entries) != 1 || entries[0].Name() != "\xff\n*" {
		t.Fatalf("listed %q, %v", entries, err)
	}
	if info, err := entries[0].Info(); err != nil || info.Mode() != fs.ModeSetuid|0o700 || info.Size() != 10 {
		t.Errorf("described as %v, %v", info, err)
	}
	file, err := s.Open(ctx, odd)
	rig.Must(t, err)
	if part, err := io.ReadAll(io.NewSectionReader(file, 3, 4)); err != nil || string(part) != "3456" {
		t.Errorf("the range is %q, %v", part, err)
	}
	rig.Must(t, file.Close())
	wantError(t, rig.ErrOf(io.ReadAll(file)), fs.ErrClosed)

	wantError(t, s.Mkdir(ctx, dir+"/a", 0o755), fs.ErrExist)
	wantError(t, s.Remove(ctx, dir+"/a"), syscall.ENOTEMPTY)
	wantError(t, s.WriteFile(ctx, dir+"/a", nil, 0o644), syscall.EISDIR)
	wantError(t, s.WriteFile(ctx, dir+"/no/f", nil, 0o644), fs.ErrNotExist)
	wantError(t, s.WriteFile(ctx, "", nil, 0o644), fs.ErrNotExist)
	wantError(t, rig.ErrOf(s.ReadFile(ctx, dir)), syscall.EISDIR)
	wantError(t, rig.ErrOf(s.ReadDir(ctx, odd)), syscall.ENOTDIR)
	wantError(t, rig.ErrOf(s.Stat(ctx, "a\x00b")), syscall.EINVAL)
	wantError(t, rig.ErrOf(s.Stat(ctx, strings.Repeat("/", 8<<20))), syscall.ENAMETOOLONG)
	if _, ok := errors.AsType[*os.LinkError](s.Rename(ctx, dir+"/no", dir+"/f")); !ok {
		t.Error("a failed rename gave no LinkError")
	}
	rig.Must(t, s.RemoveAll(ctx, dir))
	if _, err := s.Open(ctx, dir); fmt.Sprint(err) != "open "+dir+": no such file or directory" {
		t.Errorf("opening what was removed: %v", err)
	}
	rig.WantGuestFile(t, s, "/proc/sys/kernel/ostype", "Linux\n")
}

func TestFileLongListing(t *testing.T) {
	s := rig.SharedSession(t)
	entries, err := s.ReadDir(rig.Context(t), rig.GuestDirWith(t, s, "seq 1000 2099 | xargs touch"))
	if err != nil || len(entries) != 1100 || entries[1099].Name() != "2099" {
		t.Errorf("listed %d entries, %v", len(entries), err)
	}
}

func TestFileWriteKeepsOwnerModeAndLinks(t *testing.T) {
	s := rig.SharedSession(t)
	ctx := rig.Context(t)
	dir := rig.GuestDirWith(t, s, "echo old >f; chown 12:34 f; chmod 4750 f; ln -s f link; ln -s made dangling; ln -s loop loop")
	rig.Must(t, s.WriteFile(ctx, dir+"/link", []byte("new"), 0o666))
	rig.Must(t, s.WriteFile(ctx, dir+"/dangling", nil, 0o600))
	wantError(t, s.WriteFile(ctx, dir+"/loop", nil, 0o600), syscall.ELOOP)
	defer rig.HoldCuts()() // a cut ends a write in place
	rig.Must(t, s.WriteFile(ctx, "/dev/null", []byte("x"), 0o600))
	rig.WantOutput(t, s, "cd "+dir+"; stat -c '%a %u:%g' f made; readlink link; test -c /dev/null && cat f", "4750 12:34\n600 0:0\nf\nnew")
	if info, err := s.Stat(ctx, dir+"/f"); err != nil || info.Sys() != (host.FileOwner{UID: 12, GID: 34}) {
		t.Errorf("described as %#v, %v", info, err)
	}
}

func TestFileWriteIsAtomic(t *testing.T) {
	s := rig.SharedSession(t)
	dir := rig.GuestDirWith(t, s, "echo old >f")
	untouched := func() { rig.WantOutput(t, s, "cd "+dir+"; ls -A; cat f", "f\nold\n") }
	much := func() io.Reader { return bytes.NewReader(make([]byte, 8<<20)) }
	ctx, cancel := context.WithCancel(rig.Context(t))
	defer cancel()
	defer rig.HoldCuts()() // a cut ends a write from a reader that can't seek
	wantError(t, s.WriteFileFrom(ctx, dir+"/f", io.MultiReader(much(), iotest.ErrReader(io.ErrUnexpectedEOF)), 0), io.ErrUnexpectedEOF)
	wantError(t, s.WriteFileFrom(ctx, dir+"/f", io.MultiReader(much(), hookReader(untouched), hookReader(cancel), much()), 0), context.Canceled)
	untouched()
}

// A large file is written in several ways: through the cache at its start and its end, and straight to the disk between.
func TestFileLargeWrite(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	content := make([]byte, 9<<20+123)
	_, _ = rand.Read(content) // never fails
	for _, name := range []string{rig.GuestDirWith(t, s, "") + "/large", "/dev/shm/large"} {
		rig.Must(t, s.WriteFile(ctx, name, content, 0o644))
		rig.WantOutput(t, s, "md5sum <"+name+"; rm "+name, fmt.Sprintf("%x  -\n", md5.Sum(content)))
	}
}

func TestFileUsers(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, user := rig.Context(t), s.As("1234:56")
	dir := rig.GuestDirWith(t, s, "echo s >secret; chmod 600 secret; mkdir home; echo r >home/locked; chmod 444 home/locked; chown -R 1234:56 home")
	wantError(t, rig.ErrOf(user.Open(ctx, dir+"/secret")), fs.ErrPermission)
	wantError(t, rig.ErrOf(user.ReadFile(ctx, dir+"/secret")), fs.ErrPermission)
	wantError(t, user.Remove(ctx, dir+"/secret"), fs.ErrPermission)
	wantError(t, user.WriteFile(ctx, dir+"/new", nil, 0o644), fs.ErrPermission)
	wantError(t, user.WriteFile(ctx, dir+"/home/locked", nil, 0o644), fs.ErrPermission)
	rig.Must(t, user.WriteFile(ctx, dir+"/home/own", nil, 0o444))
	rig.WantOutput(t, user, "id -u; stat -c %u:%g "+dir+"/home/own", "1234\n1234:56\n")
	rig.WantGuestFile(t, s, dir+"/secret", "s\n")
	wantError(t, rig.ErrOf(s.As("no-such-user").Stat(ctx, "/")), fs.ErrInvalid)
}

func TestFileFIFO(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "mkfifo held in")
	defer rig.HoldCuts()() // what a FIFO has passed on can't be read or written again
	file, err := s.Open(ctx, dir+"/held")
	rig.Must(t, err)
	writer := rig.Script(t, s, "cd "+dir+"; exec 3>held; cat in >&3; exec sleep 600")
	rig.Must(t, writer.Start())
	read, first := make(chan error, 1), make([]byte, 1)
	go func() {
		read <- rig.ErrOf(file.Read(first))
		read <- rig.ErrOf(file.Read(make([]byte, 1)))
	}()
	rig.Must(t, s.WriteFile(ctx, dir+"/in", []byte("x"), 0))
	rig.Must(t, <-read)
	if first[0] != 'x' {
		t.Errorf("read %q", first)
	}
	rig.WantGuestFile(t, s, "/proc/sys/kernel/ostype", "Linux\n")
	rig.Must(t, file.Close())
	wantError(t, <-read, fs.ErrClosed)
	// A non-blocking open for writing succeeds only while the FIFO has a reader. So this waits until the read has ended.
	rig.WantOutput(t, s, "while dd if=/dev/null of="+dir+"/held oflag=nonblock 2>/dev/null; do sleep 0.1; done", "")
	rig.Must(t, writer.Kill())
	_ = writer.Wait() // the error only says that it was killed

	soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	wantError(t, s.WriteFile(soon, dir+"/held", nil, 0), context.DeadlineExceeded)
}

func TestFileProcSelfGainsNothing(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	for _, name := range []string{"/proc/self/exe", "/proc/self/mem", "/proc/self/environ", "/proc/self/fd/3", "/proc/1/mem", "/proc/1/root/etc/passwd"} {
		if data, err := s.ReadFile(ctx, name); !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENXIO) {
			t.Errorf("reading %s gave %d bytes, %v", name, len(data), err)
		}
		if s.WriteFile(ctx, name, []byte("x"), 0o644) == nil || s.Chmod(ctx, name, 0o777) == nil {
			t.Errorf("%s was changed", name)
		}
	}
	for _, name := range []string{"/proc/self/fd/0", "/proc/self/fd/1", "/proc/self/fd/2"} {
		if target, err := s.Readlink(ctx, name); err != nil || target != os.DevNull {
			t.Errorf("%s leads to %q, %v; want %s", name, target, err, os.DevNull)
		}
		wantError(t, s.Chmod(ctx, name, 0), fs.ErrPermission) // that device is the init's
	}
	dir := rig.GuestDirWith(t, s, "echo ours >f")
	rig.WantGuestFile(t, s, "/proc/self/root/../.."+dir+"/f", "ours\n")
	rig.WantGuestFile(t, s, "/proc/self/cwd/../.."+dir+"/f", "ours\n")
}

// The subtests of TestFileSmallGuest each need a private guest. They share one to save boots.
func TestFileSmallGuest(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Memory: rig.MinMemory, Disk: 768 << 20})
	size := rig.UnlessShort(rig.MinMemory+16<<20, 2<<20)
	zeros, err := os.Open("/dev/zero")
	rig.Must(t, err)
	defer zeros.Close()

	t.Run("a file larger than memory", func(t *testing.T) {
		ctx := rig.Context(t)
		release := rig.HoldCuts() // a cut ends a write from a reader that can't seek
		defer release()
		rig.Must(t, s.WriteFileFrom(ctx, "/big", io.LimitReader(zeros, int64(size)), 0o644))
		release()
		rig.WantOutput(t, s, fmt.Sprintf("head -c %d /dev/zero | cmp - /big", size), "")
		file, err := s.Open(ctx, "/big")
		rig.Must(t, err)
		defer file.Close()
		total, chunk := 0, make([]byte, 1<<20)
		for err == nil {
			var n int
			n, err = file.Read(chunk)
			total += bytes.Count(chunk[:n], []byte{0})
		}
		wantError(t, err, io.EOF)
		if total != size {
			t.Errorf("read %d zeros", total)
		}
		rig.WantOutput(t, s, "truncate -s 512M /big", "")
		wantError(t, rig.ErrOf(s.ReadFile(ctx, "/big")), syscall.EFBIG)
	})
	t.Run("a full disk", func(t *testing.T) {
		ctx := rig.Context(t)
		rig.WantOutput(t, s, "mkdir /d; echo old >/d/f; fallocate -l $(($(stat -f -c '%a*%S' /) - 4000000)) /filler", "")
		wantError(t, s.WriteFileFrom(ctx, "/d/f", zeros, 0o644), syscall.ENOSPC)
		rig.WantOutput(t, s, "ls -A /d; cat /d/f; rm /filler /big", "f\nold\n")
	})
	t.Run("killed and stopped helpers", func(t *testing.T) {
		ctx := rig.Context(t)
		for _, signal := range []string{"KILL", "STOP"} {
			rig.WantGuestFile(t, s, "/d/f", "old\n")
			rig.WantOutput(t, s, "kill -"+signal+" -1", "")
			rig.Must(t, s.Mkdir(ctx, "/d/"+signal, 0o755))
		}
	})
	t.Run("sleep in the middle", func(t *testing.T) {
		ctx := rig.Context(t)
		var lines bytes.Buffer
		for i := range 1_500_000 {
			fmt.Fprintln(&lines, i)
		}
		var files [2]*host.File
		for i := range files {
			name := fmt.Sprint("/lines", i)
			rig.Must(t, s.WriteFile(ctx, name, lines.Bytes(), 0o644))
			files[i], err = s.Open(ctx, name)
			rig.Must(t, err)
			defer files[i].Close()
			rig.Must(t, rig.ErrOf(files[i].Read(make([]byte, 1))))
		}
		rig.Must(t, s.WriteFile(ctx, "/lines1", []byte("changed"), 0))

		defer rig.HoldCuts()() // a cut would end the outer write before the sleep does

		// One sleep interrupts both reads and two nested writes. The inner write can rewind and start again, and the outer can't.
		sleep := func() { rig.Must(t, s.Sleep(ctx)) }
		rewindable := func() {
			rig.Must(t, s.WriteFileFrom(ctx, "/again", &interruptedReader{strings.NewReader("whole"), sleep}, 0o644))
		}
		wantError(t, s.WriteFileFrom(ctx, "/d/f", io.MultiReader(strings.NewReader("half"), hookReader(rewindable)), 0), host.ErrInterrupted)
		rig.WantGuestFile(t, s, "/again", "whole")
		rig.WantGuestFile(t, s, "/d/f", "old\n")
		if rest, err := io.ReadAll(files[0]); err != nil || !bytes.Equal(rest, lines.Bytes()[1:]) {
			t.Errorf("resumed with %d bytes, %v", len(rest), err)
		}
		wantError(t, rig.ErrOf(io.ReadAll(files[1])), host.ErrInterrupted)
	})
	t.Run("an unread file lets it sleep", func(t *testing.T) {
		ctx := rig.Context(t)
		file, err := s.Open(ctx, "/lines0")
		rig.Must(t, err)
		defer file.Close()
		rig.Must(t, rig.ErrOf(file.Read(make([]byte, 1))))
		rig.SetIdleTimeout(t, s, 100*time.Millisecond)
		rig.AwaitAsleep(t, s)
	})
}

// An interruptedReader calls a function after its first read.
type interruptedReader struct {
	io.ReadSeeker
	once func()
}

func (r *interruptedReader) Read(p []byte) (int, error) {
	if once := r.once; once != nil {
		r.once = nil
		defer once()
	}
	return r.ReadSeeker.Read(p)
}
