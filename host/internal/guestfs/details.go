package guestfs

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Details has the same fields as host.FileDetails.
type Details struct {
	fs.FileInfo
	Owner, Group string
	Target       string
	TargetMode   fs.FileMode
	Xattrs       map[string]string
}

// Inspect describes a file or a link in detail.
func (c Client) Inspect(ctx context.Context, name string) (Details, error) {
	response, err := retry.Do(ctx, c.service().Stat, &pb.StatRequest{File: c.ref(name), NoFollow: true, Details: true})
	if err != nil {
		return Details{}, pathError("lstat", name, err)
	}
	details, err := newDetails(&pb.FileEntry{Name: []byte(path.Base(name)), Info: response.GetInfo(), Details: response.GetDetails()})
	return details, pathError("lstat", name, err)
}

// InspectDir describes the entries of a directory in detail, sorted by name.
func (c Client) InspectDir(ctx context.Context, name string) ([]Details, error) {
	return list(ctx, c, name, true, newDetails)
}

// newDetails checks and converts what a guest says about a file.
func newDetails(entry *pb.FileEntry) (Details, error) {
	info, sent := newFileInfo(string(entry.GetName()), entry.GetInfo()), entry.GetDetails()
	switch {
	case sent == nil:
		return Details{}, hosterr.OlderGuest("describe files in detail; put the session to sleep")
	case !validDetails(sent):
		return Details{}, fmt.Errorf("the guest's details of %.80q are malformed or too long: %w", info.name, fs.ErrInvalid)
	case entry.GetErrno() != 0:
		return Details{FileInfo: info}, nil
	}
	details := Details{
		FileInfo: info,
		Owner:    cmp.Or(string(sent.GetOwner()), strconv.Itoa(info.owner.UID)),
		Group:    cmp.Or(string(sent.GetGroup()), strconv.Itoa(info.owner.GID)),
	}
	if info.mode.Type() == fs.ModeSymlink {
		details.Target, details.TargetMode = string(sent.GetTarget()), fs.ModeSymlink
		if sent.GetTargetMode() != 0 {
			details.TargetMode = FileMode(sent.GetTargetMode())
		}
	}
	for _, xattr := range sent.GetXattrs() {
		if details.Xattrs == nil {
			details.Xattrs = map[string]string{}
		}
		details.Xattrs[string(xattr.GetName())] = string(xattr.GetValue())
	}
	return details, nil
}

func validDetails(d *pb.FileDetails) bool {
	size := 0
	for _, xattr := range d.GetXattrs() {
		name := string(xattr.GetName())
		if !strings.HasPrefix(name, "user.") || len(name) > protocol.MaxXattrName || strings.Contains(name, "\x00") {
			return false
		}
		size += len(name) + len(xattr.GetValue())
	}
	return size <= protocol.MaxXattrs && len(d.GetTarget()) <= protocol.MaxPath &&
		max(len(d.GetOwner()), len(d.GetGroup())) <= protocol.MaxUserName
}

// sizeOfDetails estimates how many bytes of memory the details take once they are converted. They may be nil.
func sizeOfDetails(d *pb.FileDetails) int {
	const perXattr = 64 // its share of a map
	size := len(d.GetOwner()) + len(d.GetGroup()) + len(d.GetTarget())
	for _, xattr := range d.GetXattrs() {
		size += perXattr + len(xattr.GetName()) + len(xattr.GetValue())
	}
	return size
}

// A User has the same fields as host.User.
type User struct {
	Name     string
	UID, GID int
	Home     string
}

// LookupUser describes the client's user. Its error has no path, so it is not an [*fs.PathError].
func (c Client) LookupUser(ctx context.Context) (User, error) {
	user, err := retry.Do(ctx, c.service().LookupUser, &pb.LookupUserRequest{User: []byte(c.User)})
	if err != nil {
		return User{}, err
	}
	if len(user.GetName()) > protocol.MaxUserName || len(user.GetHome()) > protocol.MaxPath {
		return User{}, fmt.Errorf("the user's name or home directory is too long: %w", fs.ErrInvalid)
	}
	return User{Name: string(user.GetName()), UID: int(user.GetUid()), GID: int(user.GetGid()), Home: string(user.GetHome())}, nil
}

// DiskSpace has the same fields as host.DiskSpace.
type DiskSpace struct{ Total, Used, Available int64 }

// DiskSpace returns the sizes of the file system that holds a path.
func (c Client) DiskSpace(ctx context.Context, name string) (DiskSpace, error) {
	space, err := retry.Do(ctx, c.service().StatFS, &pb.StatFSRequest{File: c.ref(name)})
	total := max(space.GetTotal(), 0)
	part := func(size int64) int64 { return min(max(size, 0), total) }
	return DiskSpace{total, part(space.GetUsed()), part(space.GetAvailable())}, pathError("statfs", name, err)
}
