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

// reachStep is the wait for a guest that was restored or was running already.
const reachStep = "reach the guest"

// timing returns a step that has just ended.
func timing(step string, began time.Time) *pb.Timing {
	return &pb.Timing{Step: step, Took: durationpb.New(time.Since(began))}
}

// timingsOf divides the wait for a guest's first answer into steps: the time before the init's own steps, and then those.
// The first is the part of wait that the init's steps don't explain. Whatever the guest claims, the steps add up to wait.
func timingsOf(first string, wait time.Duration, steps []*pb.Timing) []*pb.Timing {
	before := &pb.Timing{Step: first}
	timings := []*pb.Timing{before}
	for _, step := range steps[:min(len(steps), maxSteps)] {
		took := min(max(step.GetTook().AsDuration(), 0), wait)
		wait -= took
		timings = append(timings, &pb.Timing{Step: printable.Line(fmt.Sprintf("%.*s", maxStepName, step.GetStep())), Took: durationpb.New(took)})
	}
	before.Took = durationpb.New(wait)
	return timings
}
