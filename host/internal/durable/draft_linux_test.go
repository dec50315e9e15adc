package durable

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// wantOnly checks that a directory holds nothing but the file f, with this text.
func wantOnly(t *testing.T, dir, text string) {
	t.Helper()
	entries, _ := os.ReadDir(dir)
	if got, err := os.ReadFile(filepath.Join(dir, "f")); len(entries) != 1 || string(got) != text {
		t.Errorf("the directory has %v, and f holds %q (%v); want only f, with %q", entries, got, err, text)
	}
}

func TestWriteFileHasNoNameUntilWhole(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "f")
	if err := WriteFile(path, 0o600, func(w io.Writer) error { _, err := io.WriteString(w, "old"); return err }); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		err  error
		want string
	}{{io.ErrUnexpectedEOF, "old"}, {nil, "new"}} {
		err := WriteFile(path, 0o600, func(w io.Writer) error {
			_, _ = io.WriteString(w, "new")
			wantOnly(t, dir, "old") // which is what a kill would leave
			return step.err
		})
		if !errors.Is(err, step.err) {
			t.Errorf("got %v, want %v", err, step.err)
		}
		wantOnly(t, dir, step.want)
	}
	if err := WriteFile(dir+"/none/f", 0o600, nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("in a missing directory: %v", err)
	}
}

func TestPlaceByRename(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	for text, failure := range map[string]error{"whole": nil, "half": io.ErrUnexpectedEOF} {
		err := placeByRename(root, "f", 0o600, func(file *os.File) error { _, _ = file.WriteString(text); return failure })
		if !errors.Is(err, failure) {
			t.Errorf("got %v, want %v", err, failure)
		}
	}
	wantOnly(t, dir, "whole")
}
