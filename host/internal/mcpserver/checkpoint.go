package mcpserver

import (
	"context"
	"io"

	"github.com/waxvm/waxvm/host"
)

const overlapNote = "other calls ran at the same time, so some of the changes may be theirs"

// checkpointNotes returns the lines of a result that tell the model what diff and undo can do with a call.
func (s *server) checkpointNotes(cmd *host.Cmd) string {
	r := cmd.Result
	var notes string
	switch {
	case !s.checkpoints:
	case r.ChangedFiles && r.Overlapped:
		notes = note("ID " + cmd.ID + " changed files; " + overlapNote)
	case r.ChangedFiles:
		notes = note("ID " + cmd.ID + " changed files")
	default:
		notes = note("ID " + cmd.ID)
	}
	if r.Undone {
		notes += note("its changes have been undone")
	}
	return notes + note(r.CheckpointWarning)
}

// note returns a line in brackets, or nothing for an empty text.
func note(text string) string {
	if text == "" {
		return ""
	}
	return "[" + text + "]\n"
}

// withCheckpoint runs a tool's change to a file, and returns its checkpointNotes. Only a call has a checkpoint, so the
// change is made while a call waits for the end of its input. That call's arguments show the tool and the file.
func (s *server) withCheckpoint(ctx context.Context, tool, file string, change func() error) (notes string, _ error) {
	if !s.checkpoints {
		return "", change()
	}
	input, endInput := io.Pipe()
	cmd := s.session.Command(ctx, "/bin/sh", "-c", "read -r _ || :", tool, file)
	cmd.ID, cmd.KillOnDetach, cmd.Dir, cmd.Stdin = newCallID(), true, "/", input
	started := cmd.Start() == nil
	err := change()
	endInput.Close()
	if !started || cmd.Wait() != nil { // as when the model has deleted /bin/sh
		return note("this change has no ID of its own; diff with since shows it, and an undo of an earlier ID takes it back"), err
	}
	return s.checkpointNotes(cmd), err
}
