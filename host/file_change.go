package host

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"

	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Mkdir makes a directory, with perm less the umask, 022.
//
// Like the other changes, it is on disk when it returns, and a lost connection does not make it
// happen twice. If the VM ends in the middle and it is unknown whether the change was made, the error
// is [ErrInterrupted], never a false [fs.ErrExist] or [fs.ErrNotExist].
func (s *Session) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return pathError("mkdir", name, s.change(ctx, name, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_MKDIR, Mode: linuxMode(perm)}))
}

// MkdirAll makes a directory and any above it, unless they exist.
func (s *Session) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	return pathError("mkdir", name, s.change(ctx, name, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_MKDIR_ALL, Mode: linuxMode(perm)}))
}

// Chmod sets the mode of a file, following links.
func (s *Session) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return pathError("chmod", name, s.change(ctx, name, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_CHMOD, Mode: linuxMode(mode)}))
}

// Remove removes a file, a link or an empty directory.
func (s *Session) Remove(ctx context.Context, name string) error {
	return pathError("remove", name, s.change(ctx, name, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_REMOVE}))
}

// RemoveAll removes a path and all under it, if it exists. It follows no link that it finds.
func (s *Session) RemoveAll(ctx context.Context, name string) error {
	return pathError("remove", name, s.change(ctx, name, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_REMOVE_ALL}))
}

// Symlink makes name a symbolic link to target.
func (s *Session) Symlink(ctx context.Context, target, name string) error {
	return linkError("symlink", target, name, s.change(ctx, name, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_SYMLINK, Other: refPath(target)}))
}

// Rename moves a file or directory within one file system, in place of any file or empty directory at to.
// As from [Session.Symlink], an error is an [*os.LinkError].
func (s *Session) Rename(ctx context.Context, from, to string) error {
	return linkError("rename", from, to, s.change(ctx, from, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_RENAME, Other: refPath(to)}))
}

func linkError(op, from, to string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: op, Old: from, New: to, Err: fileCause(err)}
}

func (s *Session) change(ctx context.Context, name string, request *pb.ChangeRequest) error {
	request.File, request.Token = s.ref(name), make([]byte, 16)
	_, _ = rand.Read(request.Token) // never fails
	for r := new(retry.Backoff); ; request.Repeat = true {
		response, err := s.files().Change(s.fileRoute(ctx), request)
		if response.GetUncertain() {
			return fmt.Errorf("%w, and may or may not have been done", ErrInterrupted)
		}
		if err == nil {
			return nil
		}
		if err := r.Wait(ctx, err); err != nil {
			return err
		}
	}
}
