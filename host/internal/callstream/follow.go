package callstream

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Follow passes the output of the call with an ID to yield, starting at offset, and returns the call's result.
// If yield returns false, Follow stops and returns neither a result nor an error.
func Follow(ctx context.Context, to route.Route, id string, offset int64, yield func(Output) bool) (*pb.Result, error) {
	f := &follower{route: to, request: &pb.FollowRequest{Id: []byte(id), Offset: offset}, yield: yield}
	for {
		began := time.Now()
		result, err := f.attempt(ctx)
		if err == nil {
			return result, nil
		}
		f.backoff.ResetIfLongLived(began)
		if err := f.backoff.Wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

type follower struct {
	route   route.Route
	request *pb.FollowRequest // where the next stream resumes
	yield   func(Output) bool
	backoff retry.Backoff
}

// attempt follows the call over one stream.
func (f *follower) attempt(ctx context.Context) (*pb.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewCallServiceClient(f.route).Follow(ctx, f.request)
	if err != nil {
		return nil, err
	}
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil, errNoResult
		}
		if err != nil {
			return nil, err
		}
		f.backoff.Reset()
		f.route.NoResume = true // now that the guest has answered, reconnecting must not undo a pause
		f.request.Serial = response.GetSerial()
		if result := response.GetResult(); result != nil {
			return result, nil
		}
		if response.GetOutput() == nil {
			continue
		}
		output, err := checkOutput(response.GetOutput(), f.request.GetOffset())
		if err != nil {
			return nil, err
		}
		f.request.Offset = output.End()
		if !f.yield(output) {
			return nil, nil
		}
	}
}
