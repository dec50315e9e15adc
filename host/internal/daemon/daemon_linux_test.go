package daemon

import (
	"context"
	"errors"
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

func TestWaitForTheLock(t *testing.T) {
	d := directory(t.TempDir())
	held, err := d.lock()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, lock, err := d.leaseOrLock(ctx); lock != nil || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("while the lock is held, got %v and %v", lock, err)
	}

	// The abandoned wait must not keep the lock from the next caller.
	go held.Close()
	ctx, cancel = d.withStartTimeout(t.Context())
	defer cancel()
	_, lock, err := d.leaseOrLock(ctx)
	if lock == nil {
		t.Fatalf("after the lock was released, got %v", err)
	}
	lock.Close()
}

func TestRemovalOfTheDirectoryIsNoticed(t *testing.T) {
	for name, remove := range map[string]func(string) error{
		"deleted": os.RemoveAll,
		"moved":   func(dir string) error { return os.Rename(dir, dir+".old") },
	} {
		d, err := locate(filepath.Join(t.TempDir(), "state"))
		if err != nil {
			t.Fatal(err)
		}
		changed := newNotifier()
		stop, err := d.watchRemovals(changed)
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(os.WriteFile(d.socketPath(), nil, 0o600), remove(string(d))); err != nil {
			t.Fatal(err)
		}
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Errorf("the directory was %s, and nothing was notified", name)
		}
		stop()
	}
}
