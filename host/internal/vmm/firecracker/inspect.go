//go:build linux

package firecracker

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

const releases = "https://github.com/firecracker-microvm/firecracker/releases"

// An Install is a Firecracker that can run our machine.
type Install struct {
	Binary  string // absolute, and not a link
	Version string
}

// Find returns the Firecracker at binary, or if that is empty, the one on PATH.
// If PATH has none, the error is exec.ErrNotFound.
func Find(ctx context.Context, binary string) (Install, error) {
	const cure = "put a release from " + releases + " on PATH, or name it in WAXVM_FIRECRACKER"
	path, err := exec.LookPath(cmp.Or(binary, Name))
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return Install{}, fmt.Errorf("there is no Firecracker: %s (%w)", cure, err)
	}
	version, err := versionOf(ctx, path, "Firecracker")
	if err != nil {
		return Install{}, fmt.Errorf("%w; %s", err, cure)
	}
	// Before 1.14, vsock could corrupt the packets that our kernel sends.
	if version.before(1, 14) {
		return Install{}, fmt.Errorf("%s is Firecracker %s, which is older than 1.14; %s", path, version, cure)
	}
	return Install{Binary: path, Version: string(version)}, nil
}

// A version is such as 1.17.0-dev.
type version string

func (v version) before(major, minor int) bool {
	numbers := make([]int, 2)
	_, _ = fmt.Sscanf(string(v), "%d.%d", &numbers[0], &numbers[1])
	return slices.Compare(numbers, []int{major, minor}) < 0
}

func versionOf(ctx context.Context, binary, program string) (version, error) {
	banner, err := vmm.Ask(ctx, binary, "--version")
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`(?m)^` + program + ` v(\d+\.\d+[\w.+-]*)`).FindStringSubmatch(banner)
	if match == nil {
		return "", fmt.Errorf("%s is not %s", binary, program)
	}
	return version(match[1]), nil
}
