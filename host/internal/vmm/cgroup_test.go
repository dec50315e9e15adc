//go:build linux

package vmm

import (
	"os"
	"path/filepath"
	"testing"
)

func TestLimitCgroupForbidsSwap(t *testing.T) {
	cgroup := t.TempDir()
	limit := filepath.Join(cgroup, "memory.swap.max")
	must(t, os.WriteFile(limit, []byte("max"), 0o600))
	must(t, LimitCgroup(cgroup, Machine{}, Overhead{}))
	if got, err := os.ReadFile(limit); string(got) != "0" {
		t.Errorf("memory.swap.max is %q (%v), want 0", got, err)
	}
}

func TestLimitCgroupOnAKernelWithoutSwap(t *testing.T) {
	cgroup := t.TempDir()
	must(t, LimitCgroup(cgroup, Machine{}, Overhead{}))
	if _, err := os.Stat(filepath.Join(cgroup, "memory.swap.max")); err == nil {
		t.Error("memory.swap.max was made, which a real cgroup would refuse")
	}
}
