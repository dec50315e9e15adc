//go:build linux

package session

import (
	"cmp"
	"context"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Logs returns the end of each of the session's logs.
func (s *Session) Logs() (*pb.GetLogsResponse, error) {
	console, consoleErr := s.dir.Console(0)
	audit, auditErr := s.dir.AuditLog().Read()
	activity, activityErr := s.activity.Read()
	return &pb.GetLogsResponse{Console: console, Audit: audit, Activity: activity}, cmp.Or(consoleErr, auditErr, activityErr)
}

// LogActivity adds a client's line to the activity log.
func (s *Session) LogActivity(line []byte) { s.activity.Add(line) }

// FollowActivity calls send with the activity log, and then with its new lines. It returns when ctx ends,
// the session is removed, or the host closes.
func (s *Session) FollowActivity(ctx context.Context, send func(lines []byte) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(s.env.Tasks.Context(), func() { stop(s.env.Tasks.Err()) })()
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.mu.WaitUntil(ctx, func() bool { return s.phase == removed }) == nil {
			stop(ErrNotFound)
		}
	}()
	return s.activity.Follow(ctx, send)
}
