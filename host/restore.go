package host

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Restore gives the session the files and the image of a snapshot, in place of its own. Its processes end, and its
// checkpoints are dropped. A session that was awake is then woken, so its services start again. Any other is left asleep.
//
// The session keeps its ID, spec, usage, logs, secrets and record of calls. So an ID that has run never runs again.
// If the snapshot was made before that call ended, its result has Undone set.
//
// If the host or the VM is killed, the session has either all its old files or all the snapshot's. Once the restore has
// begun, it finishes even if ctx ends. If there is no such snapshot, the error is [fs.ErrNotExist].
func (s *Session) Restore(ctx context.Context, snapshot string) error {
	session, err := s.get(ctx)
	if err = cmp.Or(err, protocol.CheckName("snapshot", snapshot)); err == nil {
		request := &pb.RestoreSessionRequest{Name: s.name, Snapshot: snapshot, RequestId: rand.Text()}
		_, err = retry.Do(route.WithSessionID(ctx, session.GetId()), s.host.sessions.RestoreSession, request)
	}
	return fail("restore", s.name, err)
}
