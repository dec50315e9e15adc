package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLogKeepsItsNewestLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	log, err := openLog(path)
	if err != nil {
		t.Fatal(err)
	}
	defer log.file.Close()
	var all strings.Builder
	for i := range 3000 {
		fmt.Fprintf(log, "%1000d\n", i)
		fmt.Fprintf(&all, "%1000d\n", i)
	}
	kept, err := os.ReadFile(path)
	if err != nil || len(kept) > maxLog || len(kept) < maxLog/2 || !strings.HasSuffix(all.String(), string(kept)) {
		t.Errorf("kept %d bytes (%v), want the last %d to %d", len(kept), err, maxLog/2, maxLog)
	}
}

func TestDoorShutsOnNobody(t *testing.T) {
	var d door
	before := time.Now()
	if !d.enter() || d.shutIfEmptySince(time.Now()) {
		t.Fatal("it shut on a client")
	}
	if d.leave(); d.shutIfEmptySince(before) {
		t.Fatal("it shut although a client may have woken a session")
	}
	if !d.shutIfEmptySince(time.Now().Add(linger)) || d.enter() {
		t.Fatal("it stayed open")
	}
}

func TestEnvironmentHasAbsolutePaths(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, name := range []string{"WAXVM_ASSETS", "WAXVM_CACHE", "WAXVM_QEMU", "WAXVM_FIRECRACKER"} {
		t.Setenv(name, "./here")
		if !slices.Contains(directory(dir).environment(), name+"="+dir+"/here") {
			t.Errorf("%s is left relative", name)
		}
	}
}
