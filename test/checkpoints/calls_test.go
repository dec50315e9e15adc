//go:build linux

package checkpoints

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// runAs runs a script that must succeed, as a call with an ID.
func runAs(t *testing.T, s *host.Session, id, script string) *host.Result {
	t.Helper()
	cmd := rig.ScriptAs(t, s, id, script)
	rig.Output(t, cmd)
	return cmd.Result
}

// undoAs goes back to before a call, by an undo with an ID.
func undoAs(t *testing.T, s *host.Session, id, call string) host.UndoResult {
	t.Helper()
	result, err := s.Undo(rig.Context(t), call, host.UndoOptions{ID: id})
	rig.Must(t, err)
	return result
}

func tryUndo(t *testing.T, s *host.Session, call string) error {
	return rig.ErrOf(s.Undo(rig.Context(t), call, host.UndoOptions{}))
}

// wantCalls checks the IDs of the calls that are not services. Each has a letter for what is true of the call:
// c if it changed files, o if it overlapped another, u if it is undone, and k if its checkpoint is kept.
func wantCalls(t *testing.T, s *host.Session, want string) {
	t.Helper()
	var got []string
	for call, err := range s.Calls(rig.Context(t)) {
		rig.Must(t, err)
		if call.Service {
			continue
		}
		text := call.ID + ":"
		for i, is := range []bool{call.Result.ChangedFiles, call.Result.Overlapped, call.Result.Undone, call.HasCheckpoint} {
			if is {
				text += "couk"[i : i+1]
			}
		}
		got = append(got, text)
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the calls are %q, want %q", strings.Join(got, " "), want)
	}
}
