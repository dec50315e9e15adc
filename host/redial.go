package host

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
)

// redialLimit is how long an operation keeps trying, without progress, after it loses its connection.
// It leaves a daemon the time to restart.
const redialLimit = time.Minute

// lostConnection reports whether an RPC failed in transit, so that it may or may not have arrived.
func lostConnection(err error) bool {
	_, answered := errkind.Of(err)
	code := status.Code(err)
	return !answered && (code == codes.Unavailable || code == codes.Canceled)
}

// A redialer paces the attempts of an operation that can be resumed. Its zero value is ready.
type redialer struct {
	since time.Time // the first failure since there was progress
}

// progress notes that an attempt got somewhere.
func (r *redialer) progress() { r.since = time.Time{} }

// lasted counts as progress an attempt that had nothing to tell for a long while, as in a paused session.
func (r *redialer) lasted(began time.Time) {
	if time.Since(began) > redialLimit/4 {
		r.progress()
	}
}

// again takes the error of an attempt. It returns nil when it is time for another,
// and otherwise the error of the whole operation.
func (r *redialer) again(ctx context.Context, err error) error {
	// A guest that is going to sleep turns requests away, and the next attempt wakes it.
	if ctx.Err() != nil || !lostConnection(err) && !errkind.Interrupted.Matches(err) {
		return orCanceled(ctx, err)
	}
	if r.since.IsZero() {
		r.since = time.Now()
	}
	failing := time.Since(r.since)
	if failing > redialLimit {
		return fmt.Errorf("no connection for %v: %w", redialLimit, fromRPC(err))
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(min(time.Millisecond+failing/2, 250*time.Millisecond)):
		return nil
	}
}

// persist makes an RPC that is safe to repeat, as often as it takes to get an answer.
func persist[Request, Response proto.Message](
	ctx context.Context, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (Response, error) {
	for r := new(redialer); ; {
		response, err := rpc(ctx, request)
		if err == nil {
			return response, nil
		}
		if err := r.again(ctx, err); err != nil {
			return response, err
		}
	}
}

// persistRemoval is persist for an RPC that deletes something. If an attempt was lost and the next finds nothing, the first worked.
func persistRemoval[Request, Response proto.Message](
	ctx context.Context, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) error {
	for r, retried := new(redialer), false; ; retried = true {
		_, err := rpc(ctx, request)
		if err == nil || retried && errkind.NotFound.Matches(err) {
			return nil
		}
		if err := r.again(ctx, err); err != nil {
			return err
		}
	}
}
