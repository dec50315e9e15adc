//go:build linux

package test

import (
	"bytes"
	"context"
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
)

// filesIn returns a new directory in the guest, after running a script there.
func filesIn(t *testing.T, s *host.Session, setUp string) string {
	t.Helper()
	return strings.TrimSpace(output(t, script(t, s, "set -e; cd $(mktemp -d); chmod 755 .; pwd; "+setUp)))
}

// fileErr checks that an operation has failed with want, which may be nil.
func fileErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func fileErrOf[T any](_ T, err error) error { return err }

func fileHolds(t *testing.T, s *host.Session, name, want string) {
	t.Helper()
	if got, err := s.ReadFile(testContext(t), name); err != nil || string(got) != want {
		t.Errorf("%q holds %.100q (%v), want %.100q", name, got, err, want)
	}
}

// fileHook is an empty reader that does something when its turn comes.
type fileHook func()

func (h fileHook) Read([]byte) (int, error) {
	h()
	return 0, io.EOF
}

func TestFileSystemConforms(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		dir := filesIn(t, s, "mkdir d; echo a >d/a; : >empty; ln -s d/a link")
		sub, err := fs.Sub(s.FS(testContext(t)), dir[1:])
		must(t, err)
		must(t, fstest.TestFS(sub, "d/a", "empty", "link"))
	})
}

func TestFileOperations(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		ctx, dir := testContext(t), filesIn(t, s, "")
		odd := dir + "/a/b/\xff\n*"
		must(t, s.MkdirAll(ctx, dir+"/a/b", 0o777))
		must(t, s.WriteFile(ctx, dir[1:]+"/f", []byte("0123456789"), 0o666))
		must(t, s.Rename(ctx, dir+"/f", odd))
		must(t, s.Symlink(ctx, "b/\xff\n*", dir+"/a/link"))
		expect(t, s, "cd "+dir+"; stat -L -c %a a/b a/link; cat a/link", "755\n644\n0123456789")
		must(t, s.Chmod(ctx, odd, fs.ModeSetuid|0o700))
		entries, err := s.ReadDir(ctx, dir+"/a/b")
		if err != nil || len(entries) != 1 || entries[0].Name() != "\xff\n*" {
			t.Fatalf("listed %q, %v", entries, err)
		}
		if info, err := entries[0].Info(); err != nil || info.Mode() != fs.ModeSetuid|0o700 || info.Size() != 10 {
			t.Errorf("described as %v, %v", info, err)
		}
		file, err := s.Open(ctx, odd)
		must(t, err)
		if part, err := io.ReadAll(io.NewSectionReader(file, 3, 4)); err != nil || string(part) != "3456" {
			t.Errorf("the range is %q, %v", part, err)
		}
		must(t, file.Close())
		fileErr(t, fileErrOf(io.ReadAll(file)), fs.ErrClosed)

		fileErr(t, s.Mkdir(ctx, dir+"/a", 0o755), fs.ErrExist)
		fileErr(t, s.Remove(ctx, dir+"/a"), syscall.ENOTEMPTY)
		fileErr(t, s.WriteFile(ctx, dir+"/a", nil, 0o644), syscall.EISDIR)
		fileErr(t, s.WriteFile(ctx, dir+"/no/f", nil, 0o644), fs.ErrNotExist)
		fileErr(t, s.WriteFile(ctx, "", nil, 0o644), fs.ErrNotExist)
		fileErr(t, fileErrOf(s.ReadFile(ctx, dir)), syscall.EISDIR)
		fileErr(t, fileErrOf(s.ReadDir(ctx, odd)), syscall.ENOTDIR)
		fileErr(t, fileErrOf(s.Stat(ctx, "a\x00b")), syscall.EINVAL)
		fileErr(t, fileErrOf(s.Stat(ctx, strings.Repeat("/", 8<<20))), syscall.ENAMETOOLONG)
		if _, ok := errors.AsType[*os.LinkError](s.Rename(ctx, dir+"/no", dir+"/f")); !ok {
			t.Error("a failed rename gave no LinkError")
		}
		must(t, s.RemoveAll(ctx, dir))
		if _, err := s.Open(ctx, dir); fmt.Sprint(err) != "open "+dir+": no such file or directory" {
			t.Errorf("opening what was removed: %v", err)
		}
		fileHolds(t, s, "/proc/sys/kernel/ostype", "Linux\n")
	})
}

func TestFileLongListing(t *testing.T) {
	s := sharedSession(t)
	entries, err := s.ReadDir(testContext(t), filesIn(t, s, "seq 1000 2099 | xargs touch"))
	if err != nil || len(entries) != 1100 || entries[1099].Name() != "2099" {
		t.Errorf("listed %d entries, %v", len(entries), err)
	}
}

func TestFileWriteKeepsWhatItShould(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		ctx := testContext(t)
		dir := filesIn(t, s, "echo old >f; chown 12:34 f; chmod 4750 f; ln -s f link; ln -s made dangling; ln -s loop loop")
		must(t, s.WriteFile(ctx, dir+"/link", []byte("new"), 0o666))
		must(t, s.WriteFile(ctx, dir+"/dangling", nil, 0o600))
		fileErr(t, s.WriteFile(ctx, dir+"/loop", nil, 0o600), syscall.ELOOP)
		must(t, s.WriteFile(ctx, "/dev/null", []byte("x"), 0o600))
		expect(t, s, "cd "+dir+"; stat -c '%a %u:%g' f made; readlink link; test -c /dev/null && cat f", "4750 12:34\n600 0:0\nf\nnew")
		if info, err := s.Stat(ctx, dir+"/f"); err != nil || info.Sys() != (host.FileOwner{UID: 12, GID: 34}) {
			t.Errorf("described as %#v, %v", info, err)
		}
	})
}

func TestFileWriteIsAtomic(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		dir := filesIn(t, s, "echo old >f")
		untouched := func() { expect(t, s, "cd "+dir+"; ls -A; cat f", "f\nold\n") }
		much := func() io.Reader { return bytes.NewReader(make([]byte, 8<<20)) }
		ctx, cancel := context.WithCancel(testContext(t))
		defer cancel()
		fileErr(t, s.WriteFileFrom(ctx, dir+"/f", io.MultiReader(much(), iotest.ErrReader(io.ErrUnexpectedEOF)), 0), io.ErrUnexpectedEOF)
		fileErr(t, s.WriteFileFrom(ctx, dir+"/f", io.MultiReader(much(), fileHook(untouched), fileHook(cancel), much()), 0), context.Canceled)
		untouched()
	})
}

func TestFileUsers(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		ctx, user := testContext(t), s.As("1234:56")
		dir := filesIn(t, s, "echo s >secret; chmod 600 secret; mkdir home; echo r >home/locked; chmod 444 home/locked; chown -R 1234:56 home")
		fileErr(t, fileErrOf(user.Open(ctx, dir+"/secret")), fs.ErrPermission)
		fileErr(t, fileErrOf(user.ReadFile(ctx, dir+"/secret")), fs.ErrPermission)
		fileErr(t, user.Remove(ctx, dir+"/secret"), fs.ErrPermission)
		fileErr(t, user.WriteFile(ctx, dir+"/new", nil, 0o644), fs.ErrPermission)
		fileErr(t, user.WriteFile(ctx, dir+"/home/locked", nil, 0o644), fs.ErrPermission)
		must(t, user.WriteFile(ctx, dir+"/home/own", nil, 0o444))
		expect(t, user, "id -u; stat -c %u:%g "+dir+"/home/own", "1234\n1234:56\n")
		fileHolds(t, s, dir+"/secret", "s\n")
		fileErr(t, fileErrOf(s.As("no-such-user").Stat(ctx, "/")), fs.ErrInvalid)
	})
}

func TestFileFIFO(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		ctx, dir := testContext(t), filesIn(t, s, "mkfifo held in")
		file, err := s.Open(ctx, dir+"/held")
		must(t, err)
		writer := script(t, s, "cd "+dir+"; exec 3>held; cat in >&3; exec sleep 600")
		must(t, writer.Start())
		read, first := make(chan error, 1), make([]byte, 1)
		go func() {
			read <- fileErrOf(file.Read(first))
			read <- fileErrOf(file.Read(make([]byte, 1)))
		}()
		must(t, s.WriteFile(ctx, dir+"/in", []byte("x"), 0))
		if must(t, <-read); first[0] != 'x' {
			t.Errorf("read %q", first)
		}
		fileHolds(t, s, "/proc/sys/kernel/ostype", "Linux\n")
		must(t, file.Close())
		fileErr(t, <-read, fs.ErrClosed)
		// Opening without blocking works only while something has the FIFO open to read.
		expect(t, s, "while dd if=/dev/null of="+dir+"/held oflag=nonblock 2>/dev/null; do sleep 0.1; done", "")
		must(t, writer.Kill())
		_ = writer.Wait() // killed

		soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		fileErr(t, s.WriteFile(soon, dir+"/held", nil, 0), context.DeadlineExceeded)
	})
}

func TestFileHungFUSE(t *testing.T) {
	s, ctx := newSession(t, theHost, host.Spec{Image: "tools"}), testContext(t)
	server := s.Command(ctx, "python3", "-c", hungFUSE)
	startUntil(t, server, "struck")
	defer func() { _ = errors.Join(server.Kill(), server.Wait()) }()
	must(t, fileErrOf(s.ReadDir(ctx, "/")))
	soon, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	fileErr(t, s.WriteFile(soon, "/mnt/f", nil, 0o644), context.DeadlineExceeded)
	must(t, s.WriteFile(ctx, "/f", []byte("well"), 0o644))
	fileHolds(t, s, "/f", "well")
}

func TestFileProcSelfGainsNothing(t *testing.T) {
	s, ctx := sharedSession(t), testContext(t)
	for _, name := range []string{"/proc/self/exe", "/proc/self/mem", "/proc/self/environ", "/proc/self/fd/3", "/proc/1/mem", "/proc/1/root/etc/passwd"} {
		if data, err := s.ReadFile(ctx, name); !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENXIO) {
			t.Errorf("reading %s gave %d bytes, %v", name, len(data), err)
		}
		if s.WriteFile(ctx, name, []byte("x"), 0o644) == nil || s.Chmod(ctx, name, 0o777) == nil {
			t.Errorf("%s was changed", name)
		}
	}
	fileErr(t, s.WriteFile(ctx, "/proc/self/fd/1", []byte("x"), 0), syscall.EPIPE)
	dir := filesIn(t, s, "echo ours >f")
	fileHolds(t, s, "/proc/self/root/../.."+dir+"/f", "ours\n")
	fileHolds(t, s, "/proc/self/cwd/../.."+dir+"/f", "ours\n")
}

// TestFileSmallGuest holds what needs a guest of its own, to share the boots.
func TestFileSmallGuest(t *testing.T) {
	t.Parallel()
	s := newSession(t, theDaemon, host.Spec{Memory: 256 << 20, Disk: 768 << 20})
	size := unlessShort(272<<20, 2<<20)
	zeros, err := os.Open("/dev/zero")
	must(t, err)
	defer zeros.Close()

	t.Run("a file larger than memory", func(t *testing.T) {
		ctx := testContext(t)
		must(t, s.WriteFileFrom(ctx, "/big", io.LimitReader(zeros, int64(size)), 0o644))
		expect(t, s, fmt.Sprintf("head -c %d /dev/zero | cmp - /big", size), "")
		file, err := s.Open(ctx, "/big")
		must(t, err)
		defer file.Close()
		total, chunk := 0, make([]byte, 1<<20)
		for err == nil {
			var n int
			n, err = file.Read(chunk)
			total += bytes.Count(chunk[:n], []byte{0})
		}
		if fileErr(t, err, io.EOF); total != size {
			t.Errorf("read %d zeros", total)
		}
		expect(t, s, "truncate -s 512M /big", "")
		fileErr(t, fileErrOf(s.ReadFile(ctx, "/big")), syscall.EFBIG)
	})
	t.Run("a full disk", func(t *testing.T) {
		ctx := testContext(t)
		expect(t, s, "mkdir /d; echo old >/d/f; fallocate -l $(($(stat -f -c '%a*%S' /) - 4000000)) /filler", "")
		fileErr(t, s.WriteFileFrom(ctx, "/d/f", zeros, 0o644), syscall.ENOSPC)
		expect(t, s, "ls -A /d; cat /d/f; rm /filler /big", "f\nold\n")
	})
	t.Run("killed and stopped helpers", func(t *testing.T) {
		ctx := testContext(t)
		for _, signal := range []string{"KILL", "STOP"} {
			fileHolds(t, s, "/d/f", "old\n")
			expect(t, s, "kill -"+signal+" -1", "")
			must(t, s.Mkdir(ctx, "/d/"+signal, 0o755))
		}
	})
	t.Run("sleep in the middle", func(t *testing.T) {
		ctx := testContext(t)
		var lines bytes.Buffer
		for i := range 1_500_000 {
			fmt.Fprintln(&lines, i)
		}
		var files [2]*host.File
		for i := range files {
			name := fmt.Sprint("/lines", i)
			must(t, s.WriteFile(ctx, name, lines.Bytes(), 0o644))
			files[i], err = s.Open(ctx, name)
			must(t, err)
			defer files[i].Close()
			must(t, fileErrOf(files[i].Read(make([]byte, 1))))
		}
		must(t, s.WriteFile(ctx, "/lines1", []byte("changed"), 0))

		// One sleep cuts both reads, a write that can start again, and around that, one that can't.
		sleep := func() { must(t, s.Sleep(ctx)) }
		rewindable := func() {
			must(t, s.WriteFileFrom(ctx, "/again", &fileStumble{strings.NewReader("whole"), sleep}, 0o644))
		}
		fileErr(t, s.WriteFileFrom(ctx, "/d/f", io.MultiReader(strings.NewReader("half"), fileHook(rewindable)), 0), host.ErrInterrupted)
		fileHolds(t, s, "/again", "whole")
		fileHolds(t, s, "/d/f", "old\n")
		if rest, err := io.ReadAll(files[0]); err != nil || !bytes.Equal(rest, lines.Bytes()[1:]) {
			t.Errorf("resumed with %d bytes, %v", len(rest), err)
		}
		fileErr(t, fileErrOf(io.ReadAll(files[1])), host.ErrInterrupted)
	})
	t.Run("an unread file lets it sleep", func(t *testing.T) {
		ctx := testContext(t)
		file, err := s.Open(ctx, "/lines0")
		must(t, err)
		defer file.Close()
		must(t, fileErrOf(file.Read(make([]byte, 1))))
		setIdleTimeout(t, s, 100*time.Millisecond)
		awaitAsleep(t, s)
	})
}

// A fileStumble does something after its first read.
type fileStumble struct {
	io.ReadSeeker
	once func()
}

func (s *fileStumble) Read(p []byte) (int, error) {
	if once := s.once; once != nil {
		s.once = nil
		defer once()
	}
	return s.ReadSeeker.Read(p)
}
