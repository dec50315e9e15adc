//go:build linux

package calls

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/guest/internal/records"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// listPage limits the calls in a page.
	listPage = 500
	// listPageBytes is the size at which a page of running calls ends. One more call takes up to about 1 MiB.
	listPageBytes = 1 << 20
	// pidSearchDepth is how many of the newest records are searched for a PID.
	pidSearchDepth = 1000
)

// ListCalls implements CallService.
func (s *Server) ListCalls(_ context.Context, request *pb.ListCallsRequest) (*pb.ListCallsResponse, error) {
	switch {
	case request.GetPid() != 0:
		return s.listByPID(request.GetPid())
	case request.GetRunning():
		return s.listRunning(request.GetAfter())
	}
	page, err := s.listRecords(request.GetAfter())
	response := new(pb.ListCallsResponse)
	for _, record := range page {
		response.Calls = append(response.Calls, s.forClient(record))
	}
	if len(page) == listPage {
		response.Next = page[listPage-1].Serial
	}
	return response, err
}

// forClient returns a record's call, without what is only stored.
func (s *Server) forClient(record *records.Record) *pb.Call {
	record.HasCheckpoint = s.checkpoints.Has(record)
	record.Checkpoint = nil
	return record.Call
}

// listRecords returns a page of all calls.
func (s *Server) listRecords(after uint64) ([]*records.Record, error) {
	// While s.mu is held, no call can leave s.live. So a record without a result is either live or
	// interrupted.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutdownErr != nil {
		return nil, s.shutdownErr
	}
	page, err := s.records.List(after, listPage)
	for _, record := range page {
		if c := s.liveCallOf(record); c != nil && record.Result == nil {
			c.mu.Lock()
			record.Pid = c.pid
			c.mu.Unlock()
		} else {
			record.Result = resultOf(record)
		}
	}
	return page, err
}

// liveCallOf returns the live call to which a record belongs, or nil. A call that is just being recorded does not
// know its serial yet. The caller holds s.mu.
func (s *Server) liveCallOf(record *records.Record) *call {
	c := s.live[key{id: string(record.GetId())}]
	if c == nil || c.serial.Load() != 0 && c.serial.Load() != record.Serial {
		return nil
	}
	return c
}

// listRunning returns a page of the running calls.
func (s *Server) listRunning(after uint64) (*pb.ListCallsResponse, error) {
	running, err := s.runningCalls()
	response := &pb.ListCallsResponse{Filtered: true}
	size := 0
	for _, record := range running {
		if record.Serial <= after {
			continue
		}
		response.Calls = append(response.Calls, record.Call)
		size += proto.Size(record.Call)
		if size >= listPageBytes || len(response.Calls) == listPage {
			response.Next = record.Serial
			break
		}
	}
	return response, err
}

// listByPID returns the newest call that has a PID, if there is one. It prefers a running call.
func (s *Server) listByPID(pid int32) (*pb.ListCallsResponse, error) {
	running, err := s.runningCalls()
	if err != nil {
		return nil, err
	}
	for _, record := range slices.Backward(running) {
		if record.GetPid() == pid {
			return &pb.ListCallsResponse{Filtered: true, Calls: []*pb.Call{record.Call}}, nil
		}
	}
	// A call counts as running until its result is on record, so a call that ends just now is not missed.
	record, err := s.records.FindByPID(pid, pidSearchDepth)
	if err != nil {
		return nil, s.preferShutdownErr(err)
	}
	response := &pb.ListCallsResponse{Filtered: true}
	if record != nil {
		response.Calls = []*pb.Call{s.forClient(record)}
	}
	return response, nil
}

// runningCalls describes the calls with an ID that have started and have no result, oldest first. It reads no disk.
func (s *Server) runningCalls() (running []records.Record, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.live {
		c.mu.Lock()
		if c.started && c.command != nil {
			running = append(running, records.Record{Serial: c.serial.Load(), Call: c.describe()})
		}
		c.mu.Unlock()
	}
	slices.SortFunc(running, func(a, b records.Record) int { return cmp.Compare(a.Serial, b.Serial) })
	return running, s.shutdownErr
}

// describe returns a running call with its whole command. The caller holds c.mu.
func (c *call) describe() *pb.Call {
	call := &pb.Call{Id: []byte(c.key.id), Started: c.record.GetStarted(), Service: c.service}
	if c.turn != nil {
		call.Turn, call.Args = true, [][]byte{[]byte(c.command.GetMessage())}
		return call
	}
	call.Args, call.Env, call.Dir = c.command.GetArgs(), c.command.GetEnv(), c.command.GetDir()
	call.Pid, call.Terminal = c.pid, c.terminal != nil
	return call
}
