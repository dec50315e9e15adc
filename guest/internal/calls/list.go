//go:build linux

package calls

import (
	"context"

	"github.com/waxvm/waxvm/guest/internal/records"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const listPage = 500

// ListCalls implements CallService.
func (s *Server) ListCalls(_ context.Context, request *pb.ListCallsRequest) (*pb.ListCallsResponse, error) {
	// While s.mu is held, no call can leave s.live. So a record without a result is either live or
	// interrupted.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutdownErr != nil {
		return nil, s.shutdownErr
	}
	page, err := s.records.List(request.GetAfter(), listPage)
	var response pb.ListCallsResponse
	for _, record := range page {
		if record.Result == nil && !s.isRunning(record) {
			record.Result = vmDiedResult()
		}
		response.Calls = append(response.Calls, record.Call)
	}
	if len(page) == listPage {
		response.Next = page[listPage-1].Serial
	}
	return &response, err
}

// isRunning reports whether a record belongs to a live call. A call that is just being recorded does not
// know its serial yet. The caller holds s.mu.
func (s *Server) isRunning(record *records.Record) bool {
	c := s.live[key{id: string(record.GetId())}]
	return c != nil && (c.serial.Load() == 0 || c.serial.Load() == record.Serial)
}
