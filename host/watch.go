package host

import (
	"context"
	"iter"
	"strconv"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// WatchOptions are the options of [Session.Watch].
type WatchOptions struct {
	// Recursive also watches the directories below, up to 65,536 in all. It follows no symbolic links, and skips
	// directories that the user may not read. When a directory is made or moved in, all that it already holds is
	// reported as created, and each file that has contents as written.
	Recursive bool
}

// A FileEvent is a change in a watched directory.
type FileEvent struct {
	Name string // relative to the watched directory, which is itself "."
	Op   FileOp
}

// A FileOp says what happened to a file.
type FileOp int

// The things that can happen to a file.
const (
	FileCreated = FileOp(pb.FileOp_FILE_OP_CREATED)
	FileWritten = FileOp(pb.FileOp_FILE_OP_WRITTEN)
	FileRemoved = FileOp(pb.FileOp_FILE_OP_REMOVED)
	FileRenamed = FileOp(pb.FileOp_FILE_OP_RENAMED) // the event has the old name; the new name gets FileCreated
	FileChanged = FileOp(pb.FileOp_FILE_OP_CHANGED) // its mode, owner, times or extended attributes
)

var fileOpNames = map[FileOp]string{
	FileCreated: "created", FileWritten: "written", FileRemoved: "removed", FileRenamed: "renamed", FileChanged: "changed",
}

// String returns a word such as "created".
func (op FileOp) String() string {
	if name, ok := fileOpNames[op]; ok {
		return name
	}
	return "FileOp(" + strconv.Itoa(int(op)) + ")"
}

// Watch reports the changes in a directory. It returns once the watch is in place, so no later change is missed.
// [Session.WriteFile] appears as [FileCreated] if the file is new, and then as [FileWritten].
//
// The sequence can be used once. The watch lasts until ctx ends or the loop over the sequence does.
// Unless the loop stops early, the last element is an [*io/fs.PathError] that wraps one of these:
//   - the error of ctx;
//   - [ErrInterrupted], if the connection was lost, or the session was paused, copied with its memory or put to sleep;
//   - [ErrExhausted], if events were not read fast enough, or the watch reached a limit;
//   - [io/fs.ErrNotExist], if the directory was removed or renamed.
//
// An open watch does not keep the session awake, though each event restarts the idle timeout.
// A session has at most 32 watches. For a further one, the error is [ErrExhausted].
func (s *Session) Watch(ctx context.Context, dir string, options WatchOptions) (iter.Seq2[FileEvent, error], error) {
	events, err := s.files().Watch(ctx, dir, options.Recursive)
	if err != nil {
		return nil, err
	}
	return func(yield func(FileEvent, error) bool) {
		for event, err := range events {
			if !yield(FileEvent{Name: string(event.GetName()), Op: FileOp(event.GetOp())}, err) {
				return
			}
		}
	}, nil
}
