//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

func seedFrom(t *testing.T, source string) (target string, err error) {
	t.Helper()
	dir, err := os.Open(source)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	target = t.TempDir()
	return target, seed(target, dir)
}

func TestSeedSkipsOnlyAFileThatIsTooLarge(t *testing.T) {
	source := t.TempDir()
	if err := errors.Join(os.WriteFile(source+"/large", make([]byte, maxSeedBytes+1), 0o644), os.WriteFile(source+"/small", []byte("kept"), 0o644)); err != nil {
		t.Fatal(err)
	}
	target, err := seedFrom(t, source)
	if err == nil || !strings.Contains(err.Error(), "large, they have over 4 MiB") {
		t.Errorf("got the error %v", err)
	}
	if small, _ := os.ReadFile(target + "/small"); string(small) != "kept" || exists(target+"/large") {
		t.Errorf("small holds %q, and large exists: %v", small, exists(target+"/large"))
	}
}

func TestSeedStopsAtItsLimitOfEntries(t *testing.T) {
	source := t.TempDir()
	for i := range maxSeedEntries + 1 {
		if err := os.Symlink("nowhere", fmt.Sprint(source, "/", i)); err != nil {
			t.Fatal(err)
		}
	}
	target, err := seedFrom(t, source)
	if copied, _ := os.ReadDir(target); err == nil || !strings.Contains(err.Error(), "over 1000") || len(copied) != maxSeedEntries {
		t.Errorf("copied %d entries, with the error %v", len(copied), err)
	}
}
