package guestfs

import (
	"context"
	"io"
	"io/fs"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Unsynced makes the changes of a tree copy, one at a time. None of them is sure to be on disk until [Unsynced.Sync] returns.
// It sets modes exactly, without applying a umask.
type Unsynced struct{ client Client }

// Unsynced returns a view of the client whose changes don't wait for the disk.
func (c Client) Unsynced() Unsynced { return Unsynced{c} }

// Mkdir makes a directory.
func (u Unsynced) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_MKDIR, Mode: uint32(perm), NoUmask: true, NoSync: true}
	return pathError("mkdir", name, u.client.change(ctx, name, request))
}

// Chmod sets the mode of a file.
func (u Unsynced) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_CHMOD, Mode: linuxMode(mode), NoSync: true}
	return pathError("chmod", name, u.client.change(ctx, name, request))
}

// SetModeAndTime sets the mode and the modification time of a file.
func (u Unsynced) SetModeAndTime(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_CHMOD, Mode: linuxMode(mode), Modified: timestamppb.New(modified), NoSync: true}
	return pathError("chmod", name, u.client.change(ctx, name, request))
}

// Write replaces a file, and gives it the permissions and modification time of info. Blocks of zeros become holes.
func (u Unsynced) Write(ctx context.Context, name string, info fs.FileInfo, contents io.Reader) error {
	target := &pb.WriteTarget{
		File:     u.client.ref(name),
		Mode:     uint32(info.Mode().Perm()),
		Modified: timestamppb.New(info.ModTime()),
		NoSync:   true,
		Sparse:   true,
	}
	return pathError("write", name, u.client.write(ctx, target, contents))
}

// Symlink makes name a symbolic link to target, replacing any file or link of that name.
func (u Unsynced) Symlink(ctx context.Context, target, name string) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_REPLACE_SYMLINK, Other: wirePath(target), NoSync: true}
	return linkError("symlink", target, name, u.client.change(ctx, name, request))
}

// Sync flushes the file system that holds name to disk.
func (u Unsynced) Sync(ctx context.Context, name string) error {
	return pathError("sync", name, u.client.change(ctx, name, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_SYNC}))
}
