//go:build linux

package tenant

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A testWatch is a recursive watch that reads its events only when the test says so. That makes it as late as a watch can be.
type testWatch struct {
	*watcher
	t    *testing.T
	sent *bytes.Buffer
}

func runIn(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func newTestWatch(t *testing.T, setUp string, maxDirs int) testWatch {
	t.Helper()
	dir, sent := filepath.Join(t.TempDir(), "above", "top"), new(bytes.Buffer)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	runIn(t, dir, setUp)
	w, err := newWatcher(dir, true, maxDirs, sent)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(w.inotify) })
	return testWatch{w, t, sent}
}

// after runs a script, and returns the events that follow. Each is a sign for its operation, and a name.
func (w testWatch) after(script string) (string, error) {
	w.t.Helper()
	runIn(w.t, w.path, script)
	failure := w.drain(make([]byte, 4096))
	signs := map[int64]string{wire.Created: "+", wire.Written: "=", wire.Removed: "-", wire.Renamed: ">", wire.Changed: "~"}
	var events []string
	for w.sent.Len() > 0 {
		page, err := wire.ReadReply(w.sent, 1)
		if err != nil {
			w.t.Fatal(err)
		}
		for _, field := range page {
			event, _ := wire.ParseFileEvent(field)
			events = append(events, signs[event.Op]+event.Name)
		}
	}
	return strings.Join(events, " "), failure
}

func TestLateWatchMissesNothing(t *testing.T) {
	// After its set-up, a case has pairs of a script and its events.
	for name, steps := range map[string][]string{
		"a new tree":                {"", "mkdir -p a/b; echo x >a/b/f", "+a +a/b +a/b/f =a/b/f", "rm -r a", "-a/b/f -a/b -a"},
		"renamed before it is seen": {"", "mkdir -p a/b; mv a c", "+a >a +c +c/b", "mkdir c/b/d", "+c/b/d"},
		"renamed after a change":    {"mkdir a", "mkdir a/b; mv a c", "+a/b >a +c +c/b", "mkdir c/b/d", "+c/b/d"},
		"moved into a new one":      {"mkdir x", "mkdir n; mv x n", "+n +n/x >x", "mkdir n/x/d", "+n/x/d"},
		"a name that is used again": {"", "mkdir a; rmdir a; mkdir a", "+a -a +a", "mkdir a/d", "+a/d"},
		"renamed over another":      {"mkdir a b", "mv -T a b", ">a +b", "mkdir b/d", "+b/d"},
		"moved out":                 {"mkdir a", "mv a ..; mkdir ../a/d", ">a"},
		"a link to a directory":     {"mkdir ../out", "ln -s ../out l", "+l", "mkdir l/d", ""},
		"a temporary file":          {"", "mkdir a; : >a/.waxvm-create-1", "+a", "mv a/.waxvm-create-1 a/f", "+a/f =a/f"},
		"an abandoned write":        {"", "echo x >.waxvm-replace-1; rm .waxvm-replace-1; : >.waxvm-mine", "+.waxvm-mine"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newTestWatch(t, steps[0], 10)
			for step := range slices.Chunk(steps[1:], 2) {
				if got, err := w.after(step[0]); err != nil || got != step[1] {
					t.Fatalf("%q gave %q and %v, want %q", step[0], got, err, step[1])
				}
			}
		})
	}
}

func TestWatchReportsOnceWhatAScanFoundToo(t *testing.T) {
	w := newTestWatch(t, "", 10)
	runIn(t, w.path, "mkdir a")
	if _, err := w.scan(w.dirs[1]); err != nil { // the kernel numbers watches from 1
		t.Fatal(err)
	}
	if got, err := w.after("rmdir a; mkdir a"); err != nil || got != "+a -a +a" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestWatchEndsAtItsLimits(t *testing.T) {
	for script, want := range map[string]string{
		"mkdir -p a/b/c/d/e/f/g/h/i/j/k/l/m/n/o/p/q/r/s/t":                          "at most 20 directories",
		"n=$(printf %0250d 0); mkdir -p $(for i in $(seq 17); do printf $n/; done)": "over 4095 bytes",
	} {
		w := newTestWatch(t, "", 20)
		_, err := w.after(script)
		if failure, ok := errors.AsType[*wire.Failure](err); !ok || failure.Step != wire.StepLimit || !strings.Contains(failure.Message, want) {
			t.Errorf("got %v, want a limit that says %q", err, want)
		}
	}
}

func TestWatchFreesTheRoomOfRemovedDirectories(t *testing.T) {
	w := newTestWatch(t, "mkdir -p a/b", 3)
	if got, err := w.after("rm -r a; mkdir -p c/d"); err != nil || got != "-a/b -a +c +c/d" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestWatchEndsWhenItsPathDoes(t *testing.T) {
	for _, script := range []string{"mv ../top ../other", "mv ../../above ../../other; mkdir new"} {
		if _, err := newTestWatch(t, "", 10).after(script); !errors.Is(err, unix.ENOENT) {
			t.Errorf("%q gave %v", script, err)
		}
	}
}

func FuzzCutInotifyEvent(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00ab\x00\x00rest"))
	f.Fuzz(func(t *testing.T, data []byte) {
		event, rest, ok := cutInotifyEvent(data)
		if ok && (strings.Contains(event.name, "\x00") || unix.SizeofInotifyEvent+len(event.name)+len(rest) > len(data)) {
			t.Errorf("%q gave %+v and %q", data, event, rest)
		}
	})
}
