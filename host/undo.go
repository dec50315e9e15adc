package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// UndoOptions are the options of [Session.Undo].
type UndoOptions struct {
	// ID is the undo's own ID, from the same set as the IDs of calls. If an undo with this ID has already been done,
	// a repeat succeeds and changes nothing. Empty means "undo-" and random text.
	ID string
}

// An UndoResult describes an undo.
type UndoResult struct {
	ID                string // undo this ID to take the undo back
	CheckpointWarning string // as in [Result]
}

// Undo gives the session the files that it had before the call, turn or undo with an ID. So it also takes back all later
// changes, whatever made them. It ends the tenant's processes, and starts the services again. The session needs
// [Spec.Checkpoints].
//
// The undo is recorded as a call, so it can be listed, compared and undone. The calls that it takes back keep their
// records and never run again; their results have Undone set.
//
// The error is [io/fs.ErrInvalid] if the session keeps no checkpoints, [io/fs.ErrNotExist] if the call is unknown or its
// checkpoint has been dropped, and [ErrIDConflict] if another call has the undo's ID. After an error the session has the
// old files or the new, never a mixture. The result has its ID even then, and a repeat with that ID is safe.
func (s *Session) Undo(ctx context.Context, id string, options UndoOptions) (UndoResult, error) {
	const op = "undo a call in"
	result := UndoResult{ID: cmp.Or(options.ID, "undo-"+strings.ToLower(rand.Text()[:12]))}
	if id == "" {
		return result, fail(op, s.name, errkind.NotFound.Errorf(`no call has the ID ""`))
	}
	response, err := retry.Do(ctx, pb.NewCheckpointServiceClient(s.route()).Undo, &pb.UndoRequest{Id: []byte(id), UndoId: []byte(result.ID)})
	result.CheckpointWarning = warningOf(response.GetCheckpointWarning())
	return result, fail(op, s.name, err)
}
