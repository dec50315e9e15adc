//go:build linux

package calls

import (
	"context"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Resize implements CallService.
func (s *Server) Resize(ctx context.Context, request *pb.ResizeRequest) (*pb.ResizeResponse, error) {
	if request.GetSize() == nil {
		return nil, errkind.Invalid.Errorf("no size given")
	}
	c, err := s.findOrFail(key{id: string(request.GetId())}, 0)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.waitUntilRunning(ctx); err != nil {
		return nil, err
	}
	if c.terminal == nil {
		return nil, errkind.Invalid.Errorf("the call %q has no terminal", c.key.id)
	}
	resize(c.terminal, request.GetSize())
	return &pb.ResizeResponse{}, nil
}
