//go:build linux

package calls

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/waxvm/waxvm/guest/internal/checkpoints"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var errUndo = errors.New("an undo ended the session's processes")

// Undo ends all calls, and then calls apply, which must commit the undo and start the tenant's services again.
// New calls wait meanwhile. A request that has been served already gets the same result.
func (s *Server) Undo(request *pb.UndoRequest, apply func(*checkpoints.Undo) (*pb.Result, error)) (*pb.Result, error) {
	s.undoing.Lock()
	defer s.undoing.Unlock()
	if result, err := s.earlierUndo(request); result != nil || err != nil {
		return result, err
	}
	undo, err := s.checkpoints.PrepareUndo(request.GetId(), request.GetUndoId())
	if err != nil {
		return nil, err
	}
	defer undo.Release()
	ended := s.endAll()
	defer s.refreshResults(ended)
	if s.harness != nil {
		s.harness.Reset()
	}
	return apply(undo)
}

// earlierUndo returns the result of the undo that a request repeats, or nil if no call has the request's own ID.
func (s *Server) earlierUndo(request *pb.UndoRequest) (*pb.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.find(key{id: string(request.GetUndoId())}, 0)
	if c == nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.record == nil || !bytes.Equal(c.record.GetUndoes(), request.GetId()) {
		return nil, errkind.IDConflict.Errorf("the ID %q belongs to another call or undo; give each undo its own", request.GetUndoId())
	}
	return c.result, nil
}

// endAll interrupts and kills each live call, waits for their results, and returns those calls.
func (s *Server) endAll() []*call {
	s.mu.Lock()
	live := slices.Collect(maps.Values(s.live))
	for _, c := range live { // under s.mu, so that launchNextRun can't start another run
		c.interrupt(errUndo)
	}
	for _, c := range live {
		c.kill(errUndo)
	}
	s.mu.Unlock()
	for _, c := range live {
		c.wait(context.Background(), func() bool { return c.result != nil })
	}
	return live
}

// refreshResults tells calls that may still be live whether they are undone, for the clients that join them later.
func (s *Server) refreshResults(ended []*call) {
	for _, c := range ended {
		if c.record == nil || c.service {
			continue
		}
		if record, _ := s.records.Find([]byte(c.key.id), 0); record != nil && record.GetResult() != nil {
			c.update(func() { c.result = resultOf(record) })
		}
	}
}
