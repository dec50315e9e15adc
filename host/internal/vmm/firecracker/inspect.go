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

// oldest is the first version of Firecracker that saves the register IA32_XSS. On a host with shadow stacks, an
// older version resumes guests with corrupt registers.
const oldest = "1.16.1"

// An Install is an installed Firecracker that is new enough to run guests.
type Install struct {
	Binary  string // absolute, and not a link
	Version string
}

// Find returns the Firecracker at binary. If binary is empty, it looks on PATH, and the error for finding none is
// exec.ErrNotFound.
func Find(ctx context.Context, binary string) (Install, error) {
	const advice = "put a release from " + releases + " on PATH, or name it in WAXVM_FIRECRACKER"
	path, err := exec.LookPath(cmp.Or(binary, Name))
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return Install{}, fmt.Errorf("there is no Firecracker: %s (%w)", advice, err)
	}
	version, err := versionOf(ctx, path, "Firecracker")
	if err != nil {
		return Install{}, fmt.Errorf("%w; %s", err, advice)
	}
	if tooOld(version) {
		return Install{}, fmt.Errorf("%s is Firecracker %s, which is older than %s; %s", path, version, oldest, advice)
	}
	return Install{Binary: path, Version: version}, nil
}

// tooOld reports whether a version, such as 1.17.0-dev, comes before the oldest that is supported.
func tooOld(version string) bool {
	numbers := func(version string) []int {
		n := make([]int, 3)
		_, _ = fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2]) // a missing number counts as 0
		return n
	}
	return slices.Compare(numbers(version), numbers(oldest)) < 0
}

func versionOf(ctx context.Context, binary, program string) (string, error) {
	banner, err := vmm.Output(ctx, binary, "--version")
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`(?m)^` + program + ` v(\d+\.\d+[\w.+-]*)`).FindStringSubmatch(banner)
	if match == nil {
		return "", fmt.Errorf("%s is not %s", binary, program)
	}
	return match[1], nil
}
