//go:build linux

package vmm

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"time"
)

// Output runs a VMM with arguments that start no VM, such as --version, and returns what it prints.
func Output(ctx context.Context, binary string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.WaitDelay = time.Second
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, cmp.Or(ctx.Err(), err))
	}
	return string(output), nil
}
