package host

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A restless connection answers every Follow, but breaks it a second later, until the call ends.
type restless struct {
	connection
	ends time.Time
}

func (r restless) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return &quietFollow{ends: r.ends}, nil
}

type quietFollow struct {
	grpc.ClientStream
	ends     time.Time
	answered bool
}

func (*quietFollow) SendMsg(any) error { return nil }
func (*quietFollow) CloseSend() error  { return nil }

func (q *quietFollow) RecvMsg(message any) error {
	if q.answered {
		time.Sleep(time.Second)
		return status.Error(codes.Unavailable, "paused")
	}
	q.answered = true
	if response, ok := message.(*pb.FollowResponse); ok && time.Now().After(q.ends) {
		response.Response = &pb.FollowResponse_Result{Result: &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED}}
	}
	return nil
}

func TestFollowOfAQuietCallOutlastsManyBreaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Session{host: &Host{conn: restless{ends: time.Now().Add(3 * retry.Limit)}}, name: "quiet"}
		var events []Event
		for event, err := range s.Follow(t.Context(), "call", 0) {
			if err != nil {
				t.Fatal(err)
			}
			events = append(events, event)
		}
		if len(events) != 1 || events[0].Result == nil {
			t.Errorf("got %v, want only the result", events)
		}
	})
}
