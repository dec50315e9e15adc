//go:build linux

package engine

import (
	"context"
	"slices"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// egressLull is how long a guest's connections must have been quiet for a drain not to wait for them.
const egressLull = 2 * time.Second

var errDraining = errkind.Draining.Errorf("the host is draining; try again on the next one")

// Drain implements SessionService.
func (e *Engine) Drain(ctx context.Context, _ *pb.DrainRequest) (*pb.DrainResponse, error) {
	e.draining.Store(true)
	for e.requests.Load() > 0 || slices.ContainsFunc(e.known(), (*session).busy) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-e.life.Done():
			return nil, errClosed
		case <-time.After(queuePace):
		}
	}
	return &pb.DrainResponse{}, context.Cause(e.life)
}

// busy reports whether closing the host now would cut something short.
func (s *session) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.guest != nil && (s.users > 0 || s.meter.quietFor() < egressLull) || s.waking != nil || len(s.turn) > 0
}
