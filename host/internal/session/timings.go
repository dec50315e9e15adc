//go:build linux

package session

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/printable"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The limits of what a guest may report about its boot.
const (
	maxSteps    = 32
	maxStepName = 64
)

// timingsOf divides a start into steps: the VMM's launch, the time before the init ran, and the init's own steps.
// The second is the part of wait that the init's steps don't explain. Whatever the guest claims, the steps add up to launch plus wait.
func timingsOf(launch, wait time.Duration, steps []*pb.Timing) []*pb.Timing {
	before := &pb.Timing{Step: "start the VMM and the kernel"}
	if len(steps) == 0 {
		before.Step = "reach the guest"
	}
	timings := []*pb.Timing{{Step: "launch the VM", Took: durationpb.New(launch)}, before}
	for _, step := range steps[:min(len(steps), maxSteps)] {
		took := min(max(step.GetTook().AsDuration(), 0), wait)
		wait -= took
		timings = append(timings, &pb.Timing{Step: printable.Line(fmt.Sprintf("%.*s", maxStepName, step.GetStep())), Took: durationpb.New(took)})
	}
	before.Took = durationpb.New(wait)
	return timings
}
