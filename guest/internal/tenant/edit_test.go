//go:build linux

package tenant

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEditOnAFullDiskIsUndone(t *testing.T) {
	const maxSize = 1 << 19 // a limit on the size of files stands in for a full disk
	name := filepath.Join(t.TempDir(), "bundle")
	var limit unix.Rlimit
	if err := errors.Join(writeFile(name, "old"), unix.Getrlimit(unix.RLIMIT_FSIZE, &limit)); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: maxSize, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	writeErr := writeFile(name, strings.Repeat("new", maxSize))
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadFile(name); !errors.Is(writeErr, unix.EFBIG) || string(left) != "old" {
		t.Errorf("got %v, and then %.20q (%v)", writeErr, left, err)
	}
}
