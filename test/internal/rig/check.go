//go:build linux

package rig

import (
	"bytes"
	"errors"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ErrOf drops the first of two results, so that a call can be passed to Must.
func ErrOf[T any](_ T, err error) error { return err }

// WantWords checks that an error contains all of these words, is short, and is safe to print.
func WantWords(t *testing.T, err error, words ...string) {
	t.Helper()
	text := err.Error()
	for _, want := range words {
		if !strings.Contains(text, want) {
			t.Errorf("the error %.500q doesn't say %q", text, want)
		}
	}
	if strings.Count(text, "\n") > 10 || strings.ContainsAny(text, "\x1b\r") || strings.Contains(text, "rpc error") {
		t.Errorf("the error is long or raw: %q", text)
	}
}

// WantKind checks that err is a *host.Error that matches kind and contains all of these words.
func WantKind(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if _, ours := errors.AsType[*host.Error](err); !ours || !errors.Is(err, kind) {
		t.Fatalf("got %v, want a *host.Error that is %q", err, kind)
	}
	WantWords(t, err, words...)
}

// WantNext reads the next bytes of a stream, and checks that they are want.
func WantNext(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); string(got[:n]) != want {
		t.Fatalf("read %q (%v), want %q", got[:n], err, want)
	}
}

// ReadUntil reads until the text has come, and returns all that it read.
func ReadUntil(t *testing.T, r io.Reader, text string) string {
	t.Helper()
	var read []byte
	b := make([]byte, 1)
	for !bytes.HasSuffix(read, []byte(text)) {
		if _, err := io.ReadFull(r, b); err != nil {
			t.Fatalf("%v while waiting for %q, after %q", err, text, read)
		}
		read = append(read, b[0])
	}
	return string(read)
}

// PollUntil waits for a condition that has no event to wait on.
func PollUntil(t *testing.T, what string, happened func() bool) {
	t.Helper()
	ctx := Context(t)
	for !happened() {
		if ctx.Err() != nil {
			t.Fatalf("still waiting until %s", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// WantCleanDisk checks a disk file with e2fsck.
func WantCleanDisk(t *testing.T, path string) {
	t.Helper()
	e2fsck, err := exec.LookPath("e2fsck")
	if err != nil {
		e2fsck = "/usr/sbin/e2fsck"
	}
	if report, err := exec.CommandContext(Context(t), e2fsck, "-fn", path).CombinedOutput(); err != nil {
		t.Errorf("e2fsck: %v\n%s", err, report)
	}
}

// UnlessShort returns the size of a stress test: short under -short, and otherwise full.
func UnlessShort(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

// RunConcurrently calls do count times, on width goroutines. It stops early if the test fails.
func RunConcurrently(t *testing.T, count, width int, do func()) {
	var running sync.WaitGroup
	for lane := range width {
		running.Go(func() {
			for i := lane; i < count && !t.Failed(); i += width {
				do()
			}
		})
	}
	running.Wait()
}

// A WriterFunc is a function that acts as an io.Writer.
type WriterFunc func([]byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }
