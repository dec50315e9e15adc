//go:build linux

package state

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSweepTakesOnlyWhatDeadHostsLeft(t *testing.T) {
	dir := t.TempDir()
	dead, err := Open(Options{Dir: dir, Arch: "amd64", FS: OS, Throwaway: true})
	if err != nil {
		t.Fatal(err)
	}
	dead.lock.Close()
	notes := filepath.Join(dir, "throwaway/notes")
	if err := os.Mkdir(notes, 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenImages(dir, "amd64"); err != nil {
		t.Fatal(err)
	}
	if left, _ := filepath.Glob(filepath.Join(dir, "throwaway/*")); len(left) != 1 || left[0] != notes {
		t.Errorf("left %q, want only the user's own directory", left)
	}
}
