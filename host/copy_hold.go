package host

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// underWayKey marks the context of a copy that has begun.
type underWayKey struct{}

// fileRoute returns a context whose file RPCs go to any boot of the session's guest.
func (s *Session) fileRoute(ctx context.Context) context.Context {
	route := s.route(ctx, "")
	if ctx.Value(underWayKey{}) != nil {
		route = metadata.AppendToOutgoingContext(route, protocol.ContinuationHeader, "1")
	}
	return route
}

// hold makes the many RPCs of a copy count as one use of the session. A host that is draining refuses to begin it.
// Once work has been called, a drain lets its RPCs through and waits for it. Work is told which boot it began in.
func (s *Session) hold(ctx context.Context, work func(ctx context.Context, boot string) error) error {
	var keeper sync.WaitGroup
	defer keeper.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := s.openIdleStream(ctx)
	if err != nil {
		return fail("wake", s.name, err)
	}
	boot, err := s.wake(ctx)
	if err != nil {
		return fail("wake", s.name, err)
	}
	underWay := context.WithValue(ctx, underWayKey{}, true)
	keeper.Go(func() { s.keepOpen(underWay, stream) })
	return work(underWay, boot)
}

// openIdleStream opens a write that never names a file. The host counts the session as in use while that lasts.
func (s *Session) openIdleStream(ctx context.Context) (pb.FileService_WriteClient, error) {
	for r := new(retry.Backoff); ; {
		stream, err := s.files().Write(s.fileRoute(ctx))
		if err == nil {
			return stream, nil
		}
		if err := r.Wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

// keepOpen replaces an idle stream whenever its connection is lost. It gives up on any other failure,
// which the copy's own RPCs then meet and report.
func (s *Session) keepOpen(ctx context.Context, stream pb.FileService_WriteClient) {
	for r := new(retry.Backoff); stream != nil; stream, _ = s.openIdleStream(ctx) {
		began := time.Now()
		_, err := stream.Recv()
		r.ResetIfLongLived(began)
		if err == nil || r.Wait(ctx, err) != nil {
			return
		}
	}
}

// bootEnded reports whether the session's VM has slept or crashed since that boot. It starts no other.
func (s *Session) bootEnded(ctx context.Context, boot string) (bool, error) {
	for r := new(retry.Backoff); ; {
		_, err := s.files().Stat(s.route(ctx, boot), &pb.StatRequest{File: s.ref("/")})
		if err == nil || errkind.Interrupted.Matches(err) {
			return err != nil, nil
		}
		if err := r.Wait(ctx, err); err != nil {
			return false, err
		}
	}
}
