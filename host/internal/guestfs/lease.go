package guestfs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Lease makes many file operations count as one use of a session. Until the lease is released,
// the session is not idle, and a draining host allows the operations and waits for them.
//
// Its Client is bound to the session's ID, so it never reaches another session that takes over the name.
type Lease struct {
	Client
	boot    string // the boot in which the lease began
	cancel  context.CancelFunc
	renewer sync.WaitGroup

	lacksBatches atomic.Bool // the guest or the host is older than batches
}

// Lease wakes the session and returns a lease on it, which the caller must release. A draining host refuses.
func (c Client) Lease(ctx context.Context) (*Lease, error) {
	ctx, cancel := context.WithCancel(ctx)
	// The stream comes first, so that a drain that begins after the wake finds the session in use.
	stream, err := c.openIdleStream(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	bound, boot, err := c.Route.Wake(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	bound.Continuation = true
	c.Route = bound
	l := &Lease{Client: c, boot: boot, cancel: cancel}
	l.renewer.Go(func() { l.renew(ctx, stream) })
	return l, nil
}

// Release ends the lease.
func (l *Lease) Release() {
	l.cancel()
	l.renewer.Wait()
}

// BootEnded reports whether the session has slept or crashed since the lease began. It does not wake the session.
func (l *Lease) BootEnded(ctx context.Context) (bool, error) {
	sameBoot := l.Client
	sameBoot.Route.Boot = l.boot
	var backoff retry.Backoff
	for {
		_, err := sameBoot.service().Stat(ctx, &pb.StatRequest{File: l.ref("/")})
		switch {
		case err == nil:
			return false, nil
		case errkind.Interrupted.Matches(err):
			return true, nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return false, hosterr.FromRPC(err)
		}
	}
}

// openIdleStream opens a Write stream on which nothing is ever sent. The host counts the session as in use while it is open.
func (c Client) openIdleStream(ctx context.Context) (pb.FileService_WriteClient, error) {
	var backoff retry.Backoff
	for {
		stream, err := c.service().Write(ctx)
		if err == nil {
			return stream, nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

// renew replaces the idle stream whenever its connection is lost.
// It stops at any other error, which the lease's file operations will meet and report too.
func (l *Lease) renew(ctx context.Context, stream pb.FileService_WriteClient) {
	var backoff retry.Backoff
	for {
		began := time.Now()
		_, err := stream.Recv()
		backoff.ResetIfLongLived(began)
		if err == nil || backoff.Wait(ctx, err) != nil {
			return
		}
		stream, err = l.openIdleStream(ctx)
		if err != nil {
			return
		}
	}
}
