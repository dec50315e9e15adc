package callstream

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var followExit = &pb.FollowResponse{Response: &pb.FollowResponse_Result{Result: &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED}}}

// startFollow follows a call in the background. The function that it returns waits for a result, and returns the output.
func startFollow(t *testing.T, server *fakeServer, offset int64) (wait func() string) {
	done := make(chan string)
	go func() {
		var all []byte
		result, err := Follow(t.Context(), server.route(), "call", offset, func(output Output) bool {
			all = append(all, output.Data...)
			return true
		})
		wantExited(t, End{Result: result, Err: err})
		done <- string(all)
	}()
	return func() string { return <-done }
}

func TestFollowResumesWhereItsStreamBroke(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeServer(t)
		wait := startFollow(t, server, 10)
		first := server.accept(pb.CallService_Follow_FullMethodName)
		first.responses <- &pb.FollowResponse{Serial: 7, Response: &pb.FollowResponse_Output{Output: &pb.Output{Offset: 10, Data: []byte("abc")}}}
		first.end(errLost)

		second := server.accept(pb.CallService_Follow_FullMethodName)
		if request := (<-second.requests).(*pb.FollowRequest); request.GetOffset() != 13 || request.GetSerial() != 7 {
			t.Errorf("the client resumed with %v, want the offset 13 of run 7", request)
		}
		if first.header(protocol.NoResumeHeader) != "" || second.header(protocol.NoResumeHeader) != "1" {
			t.Error("only the first stream should resume a paused session")
		}
		second.responses <- followExit
		if got := wait(); got != "abc" {
			t.Errorf("got %q, want abc", got)
		}
	})
}

func TestFollowOfAQuietCallOutlastsManyBreaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeServer(t)
		wait := startFollow(t, server, 0)
		for range 3 * retry.Limit / time.Second {
			stream := server.accept(pb.CallService_Follow_FullMethodName)
			stream.responses <- new(pb.FollowResponse)
			time.Sleep(time.Second)
			stream.end(errLost)
		}
		server.accept(pb.CallService_Follow_FullMethodName).responses <- followExit
		if got := wait(); got != "" {
			t.Errorf("got %q, want no output", got)
		}
	})
}

func TestFollowResumesAPausedSessionUntilItIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeServer(t)
		wait := startFollow(t, server, 0)
		server.accept(pb.CallService_Follow_FullMethodName).end(errLost)
		second := server.accept(pb.CallService_Follow_FullMethodName)
		if second.header(protocol.NoResumeHeader) != "" {
			t.Error("the first stream may never have reached the host, so the second must resume a paused session")
		}
		second.responses <- followExit
		wait()
	})
}
