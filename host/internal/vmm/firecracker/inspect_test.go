//go:build linux

package firecracker

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func program(t *testing.T, dir, name, banner string) string {
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\necho '%s'\n", banner), 0o700))
	return path
}

func TestFind(t *testing.T) {
	for banner, want := range map[string]string{
		"Firecracker v1.16.1":                            "found 1.16.1",
		"Firecracker v1.16.10":                           "found 1.16.10",
		"Firecracker v1.17.0-dev\n\nexited successfully": "found 1.17.0-dev",
		"Firecracker v2.0.0":                             "found 2.0.0",
		"Firecracker v1.16.0":                            "is Firecracker 1.16.0, which is older than 1.16.1; put a release",
		"Firecracker v1.14.4":                            "older than 1.16.1",
		"Firecracker v1.9.0":                             "older than 1.16.1",
		"Firecracker v0.25.2":                            "older than 1.16.1",
		"Jailer v1.16.1":                                 "is not Firecracker",
	} {
		install, err := Find(t.Context(), program(t, t.TempDir(), "vmm", banner))
		got := "found " + install.Version
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("for %q, got %q, want %q", banner, got, want)
		}
	}
}

func TestJailerMustMatch(t *testing.T) {
	for _, c := range []struct{ name, banner, says string }{
		{"other", "Jailer v1.16.1", "/jailer is missing"},
		{"jailer", "Firecracker v1.16.1", "is not Jailer"},
		{"jailer", "Jailer v1.15.0", "is version 1.15.0, but Firecracker is 1.16.1"},
		{"jailer-v1.16.1-x86_64", "Jailer v1.16.1", "is not a static program"},
	} {
		dir, link := t.TempDir(), filepath.Join(t.TempDir(), Name)
		program(t, dir, c.name, c.banner)
		must(t, os.Symlink(program(t, dir, "firecracker-v1.16.1-x86_64", "Firecracker v1.16.1"), link))
		install, err := Find(t.Context(), link)
		must(t, err)
		if _, err := install.matchingJailer(t.Context()); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("for %+v, got %v", c, err)
		}
	}
}
