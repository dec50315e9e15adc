//go:build linux

package state

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
)

// withoutDescriptors calls do while this process can open no file.
func withoutDescriptors(t *testing.T, do func()) {
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) }()
	do()
}

func TestAShortageIsNoDamage(t *testing.T) {
	dir, scratch, failures := Dir{OS, "testdata/format-1"}, Dir{OS, t.TempDir()}, map[string]error{}
	withoutDescriptors(t, func() {
		_, failures["Load"] = dir.Load()
		_, failures["Usage"] = dir.Usage()
		_, failures["Memory"] = dir.Memory()
		_, failures["Images"] = dir.Images()
		failures["CheckDisk"], failures["ShareMemory"] = dir.CheckDisk(), scratch.ShareMemory(dir)
	})
	for method, err := range failures {
		if _, hasKind := errkind.Of(err); hasKind || !errors.Is(err, unix.EMFILE) || !IsTransient(err) {
			t.Errorf("%s gave %v, want the shortage itself", method, err)
		}
	}
	if has, _ := scratch.HasMemory(); has {
		t.Error("the copy was given memory that is unusable")
	}
	if _, err := os.ReadFile("missing"); IsTransient(err) {
		t.Errorf("%v is taken for transient", err)
	}
}
