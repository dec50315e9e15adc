//go:build linux

package session

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestTimingsOfALiar(t *testing.T) {
	lies := slices.Repeat([]*pb.Timing{
		{Step: "\x1b[2J\n", Took: durationpb.New(-time.Hour)},
		{Step: strings.Repeat("x", 1<<20), Took: durationpb.New(time.Hour)},
		nil,
	}, 1000)
	timings := timingsOf("reach the guest", time.Minute, lies)
	var total time.Duration
	for _, timing := range timings {
		took := timing.GetTook().AsDuration()
		if total += took; took < 0 || len(timing.GetStep()) > maxStepName || strings.ContainsAny(timing.GetStep(), "\x1b\n") {
			t.Errorf("%.80q took %v", timing.GetStep(), took)
		}
	}
	if len(timings) != 1+maxSteps || total != time.Minute {
		t.Errorf("%d steps took %v", len(timings), total)
	}
}
