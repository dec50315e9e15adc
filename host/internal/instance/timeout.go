//go:build linux

package instance

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
)

// A Timeout is how long a guest or its VMM may take to answer. A negative value means no limit.
type Timeout time.Duration

// ForCopy returns a longer timeout, for work that copies so many bytes of the guest's memory.
func (t Timeout) ForCopy(size int64) Timeout {
	const slowestCopy = 16 << 20 // bytes a second
	if t < 0 {
		return t
	}
	return t + Timeout(time.Duration(size/slowestCopy)*time.Second)
}

// forFiles returns a longer timeout, for work that goes through files that take so many bytes of a disk.
// It allows for files that are all tiny, in a guest that is emulated.
func (t Timeout) forFiles(size int64) Timeout {
	const slowdown = 64
	return t.ForCopy(size * slowdown)
}

// Apply returns a context that ends after the timeout. Its cause is then the failure, followed by "within" and the timeout.
func (t Timeout) Apply(ctx context.Context, failure string) (context.Context, context.CancelFunc) {
	if t < 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, time.Duration(t), fmt.Errorf("%s within %v", failure, time.Duration(t)))
}

func (t Timeout) forAnswer(ctx context.Context) (context.Context, context.CancelFunc) {
	return t.Apply(ctx, "the guest did not answer")
}

// A hiddenDeadline ends with its context, but keeps gRPC from sending the deadline to the guest.
// The guest's clock could reach it first, and the RPC would then fail before the context has a cause.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

func hideUnaryDeadline(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return invoke(hiddenDeadline{ctx}, method, request, reply, conn, options...)
}

func hideStreamDeadline(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return open(hiddenDeadline{ctx}, desc, conn, method, options...)
}
