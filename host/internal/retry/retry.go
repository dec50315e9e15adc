// Package retry repeats RPCs that fail because a connection was lost or a guest is going to sleep.
package retry

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/errkind"
)

// Limit is how long an operation keeps retrying without progress. It gives a daemon time to restart.
const Limit = time.Minute

const maxDelay = 250 * time.Millisecond

// An RPC is a unary method of a gRPC client.
type RPC[Request, Response any] = func(context.Context, Request, ...grpc.CallOption) (Response, error)

// Do makes an RPC, and repeats it until it is answered or [Limit] has passed. The RPC must be safe to repeat.
func Do[Request, Response any](ctx context.Context, rpc RPC[Request, Response], request Request) (Response, error) {
	var backoff Backoff
	for {
		began := time.Now()
		response, err := rpc(ctx, request)
		if err == nil {
			return response, nil
		}
		if LostConnection(err) {
			backoff.ResetIfLongLived(began)
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return response, err
		}
	}
}

// Remove is [Do] for an RPC that deletes something.
// If a repeated attempt finds nothing to delete, then an earlier attempt worked, and Remove returns nil.
func Remove[Request, Response any](ctx context.Context, rpc RPC[Request, Response], request Request) error {
	var backoff Backoff
	for attempt := 0; ; attempt++ {
		_, err := rpc(ctx, request)
		if err == nil || attempt > 0 && errkind.NotFound.Matches(err) {
			return nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
	}
}

// A Backoff paces the attempts of an operation. The zero value is ready to use.
type Backoff struct {
	failingSince time.Time // the first failure since the last Reset
}

// Wait takes the error of a failed attempt. If the operation should be retried, Wait pauses and returns nil.
// Otherwise it returns the error for the whole operation.
func (b *Backoff) Wait(ctx context.Context, err error) error {
	// A guest that is going to sleep refuses requests as interrupted. The next attempt wakes it again.
	retryable := LostConnection(err) || errkind.Interrupted.Matches(err)
	if !retryable || ctx.Err() != nil {
		return ContextError(ctx, err)
	}
	if b.failingSince.IsZero() {
		b.failingSince = time.Now()
	}
	elapsed := time.Since(b.failingSince)
	if elapsed > Limit {
		return fmt.Errorf("%w: no connection for %v: %w", hosterr.ErrUnreachable, Limit, hosterr.FromRPC(err))
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(min(time.Millisecond+elapsed/2, maxDelay)):
		return nil
	}
}

// Reset records that the operation has made progress, so the delay and the [Limit] start again.
func (b *Backoff) Reset() { b.failingSince = time.Time{} }

// ResetIfLongLived counts an attempt as progress if it stayed open for a long time after it began.
// A stream to a paused session is healthy even though nothing arrives on it.
func (b *Backoff) ResetIfLongLived(began time.Time) {
	if time.Since(began) > Limit/4 {
		b.Reset()
	}
}

// LostConnection reports whether an RPC failed in transit. Such an RPC may or may not have reached the server.
func LostConnection(err error) bool {
	_, answered := errkind.Of(err)
	code := status.Code(err)
	return !answered && (code == codes.Unavailable || code == codes.Canceled)
}

// ContextError returns the context's error if an RPC failed because ctx ended, and otherwise err.
// A NoCapacity error is kept, because it explains why the deadline could not be met.
func ContextError(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil && !errkind.NoCapacity.Matches(err) {
		return ctx.Err()
	}
	// The server can notice the deadline just before the client does.
	if _, ok := ctx.Deadline(); ok && status.Code(err) == codes.DeadlineExceeded {
		return context.DeadlineExceeded
	}
	return err
}
