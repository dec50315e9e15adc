//go:build linux

// Package software tests that a guest is an ordinary computer, on which software works as it does in Docker or on
// a plain Debian VM.
package software

import (
	"archive/tar"
	"io"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// An entry is one of the files in an image's tar.
type entry struct {
	tar.Header
	content string
}

// writeEntries adds entries to a tar, and ends it.
func writeEntries(w *tar.Writer, entries []entry) error {
	for _, e := range entries {
		e.Size = int64(len(e.content))
		if err := w.WriteHeader(&e.Header); err != nil {
			return err
		}
		if _, err := io.WriteString(w, e.content); err != nil {
			return err
		}
	}
	return w.Close()
}
