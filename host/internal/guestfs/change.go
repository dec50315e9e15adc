package guestfs

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Mkdir makes a directory.
func (c Client) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_MKDIR, Mode: linuxMode(perm)}
	return pathError("mkdir", name, c.change(ctx, name, request))
}

// MkdirAll makes a directory and its missing parents.
func (c Client) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_MKDIR_ALL, Mode: linuxMode(perm)}
	return pathError("mkdir", name, c.change(ctx, name, request))
}

// Chmod sets the mode of a file.
func (c Client) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_CHMOD, Mode: linuxMode(mode)}
	return pathError("chmod", name, c.change(ctx, name, request))
}

// Remove removes a file, a link or an empty directory.
func (c Client) Remove(ctx context.Context, name string) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_REMOVE}
	return pathError("remove", name, c.change(ctx, name, request))
}

// RemoveAll removes a path and everything under it.
func (c Client) RemoveAll(ctx context.Context, name string) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_REMOVE_ALL}
	return pathError("remove", name, c.change(ctx, name, request))
}

// Symlink makes name a symbolic link to target.
func (c Client) Symlink(ctx context.Context, target, name string) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_SYMLINK, Other: wirePath(target)}
	return linkError("symlink", target, name, c.change(ctx, name, request))
}

// Rename moves a file or a directory.
func (c Client) Rename(ctx context.Context, from, to string) error {
	request := &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_RENAME, Other: wirePath(to)}
	return linkError("rename", from, to, c.change(ctx, from, request))
}

// SetXattr sets an extended attribute.
func (c Client) SetXattr(ctx context.Context, name, attr, value string) error {
	return pathError("setxattr", name, c.changeXattr(ctx, name, pb.ChangeKind_CHANGE_KIND_SET_XATTR, attr, value))
}

// RemoveXattr removes an extended attribute.
func (c Client) RemoveXattr(ctx context.Context, name, attr string) error {
	return pathError("removexattr", name, c.changeXattr(ctx, name, pb.ChangeKind_CHANGE_KIND_REMOVE_XATTR, attr, ""))
}

func (c Client) changeXattr(ctx context.Context, name string, kind pb.ChangeKind, attr, value string) error {
	xattr := &pb.Xattr{Name: wireBytes(attr, protocol.MaxXattrName), Value: wireBytes(value, protocol.MaxXattrValue)}
	err := c.change(ctx, name, &pb.ChangeRequest{Kind: kind, Xattr: xattr})
	if errkind.Invalid.Matches(err) && !errkind.IsUnknownUser(err) {
		return hosterr.OlderGuest("change extended attributes; put the session to sleep") // the request is well formed, so the guest doesn't know its kind
	}
	return err
}

// change applies a request to the named file at most once. The guest recognizes a repeated request by its token.
func (c Client) change(ctx context.Context, name string, request *pb.ChangeRequest) error {
	request.File = c.ref(name)
	request.Token = make([]byte, 16)
	_, _ = rand.Read(request.Token) // never fails
	var backoff retry.Backoff
	for {
		response, err := c.service().Change(ctx, request)
		if response.GetUncertain() {
			return fmt.Errorf("%w, and may or may not have been done", hosterr.ErrInterrupted)
		}
		if err == nil {
			return nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
		request.Repeat = true
	}
}
