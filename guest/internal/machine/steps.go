//go:build linux

package machine

import (
	"log/slog"

	"github.com/waxvm/waxvm/guest/internal/stopwatch"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A step is one part of a boot. Its name must complete the sentence "the guest could not ...".
type step struct {
	name string
	run  func() error
}

// runSteps runs and times each step, and stops at the first that fails.
func runSteps(steps []step) error {
	for _, step := range steps {
		if err := step.run(); err != nil {
			slog.Error("boot failed", "step", step.name, "error", err)
			return errkind.Other.Errorf("the guest could not %s: %v", step.name, err)
		}
		stopwatch.Finish(step.name)
	}
	return nil
}
