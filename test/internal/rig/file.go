//go:build linux

package rig

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

// GuestTempDir returns a new directory in the guest.
func GuestTempDir(t *testing.T, s *host.Session) string {
	return strings.TrimSpace(Output(t, Script(t, s, "mktemp -d")))
}

// GuestDirWith returns a new directory in the guest, after running a script there.
func GuestDirWith(t *testing.T, s *host.Session, setUp string) string {
	t.Helper()
	return strings.TrimSpace(Output(t, Script(t, s, "set -e; cd $(mktemp -d); chmod 755 .; pwd; "+setUp)))
}

// WantGuestFile checks the contents of a file in the guest.
func WantGuestFile(t *testing.T, s *host.Session, name, want string) {
	t.Helper()
	if got, err := s.ReadFile(Context(t), name); err != nil || string(got) != want {
		t.Errorf("%q holds %.100q (%v), want %.100q", name, got, err, want)
	}
}

// RunOnHost runs a script in a directory of this machine, and returns its output. The script must succeed.
func RunOnHost(t *testing.T, dir, text string) string {
	t.Helper()
	cmd := exec.CommandContext(Context(t), "sh", "-ec", text)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", text, err, out)
	}
	return string(out)
}

// WantHostOutput runs a script as RunOnHost does, and checks its output.
func WantHostOutput(t *testing.T, dir, text, want string) {
	t.Helper()
	if got := RunOnHost(t, dir, text); got != want {
		t.Errorf("%s printed\n%s\nwant\n%s", text, got, want)
	}
}

// ReadText returns the contents of a file on this machine, without the white space around them.
func ReadText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return strings.TrimSpace(string(text))
}

// RewriteFile replaces a file, and leaves any other links to it as they were.
func RewriteFile(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	old, err := os.ReadFile(path)
	Must(t, err)
	Must(t, errors.Join(os.Remove(path), os.WriteFile(path, change(old), 0o644)))
}

// ContainsText reports whether any of the parts contains the text.
func ContainsText(t *testing.T, parts []*io.SectionReader, text string) bool {
	t.Helper()
	const step = 1 << 20
	window := make([]byte, step+len(text)) // windows overlap, so a match can't be split between two
	for _, part := range parts {
		for offset := int64(0); offset < part.Size(); offset += step {
			n, err := part.ReadAt(window, offset)
			if err != nil && !errors.Is(err, io.EOF) {
				t.Fatal(err)
			}
			if bytes.Contains(window[:n], []byte(text)) {
				return true
			}
		}
	}
	return false
}

// FileHas reports whether a file on this machine contains a text. It skips the holes of a sparse file.
func FileHas(t *testing.T, path, text string) bool {
	t.Helper()
	file, err := os.Open(path)
	Must(t, err)
	defer file.Close()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return false
		}
		Must(t, err)
		end, err = file.Seek(start, unix.SEEK_HOLE)
		Must(t, err)
		if ContainsText(t, []*io.SectionReader{io.NewSectionReader(file, start, end-start)}, text) {
			return true
		}
	}
}

// CopyWithTar copies a state directory as a backup would: with its holes, and without its sockets.
func CopyWithTar(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	// Status 1 means that a file changed while it was read.
	const script = `{ tar -C "$0" -cS . || [ $? = 1 ]; } | tar -C "$1" -x`
	if said, err := exec.CommandContext(Context(t), "bash", "-o", "pipefail", "-c", script, dir, copied).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	return copied
}
