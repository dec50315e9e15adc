package host

import (
	"context"
	"io/fs"
)

// FileDetails describes a guest's file more fully than an [fs.FileInfo] does.
type FileDetails struct {
	fs.FileInfo // as [Session.Lstat] gives it

	// Owner and Group are names from the guest's /etc/passwd and /etc/group. An ID that has no name is given in decimal.
	Owner, Group string
	// Target is the target of a symbolic link, as [Session.Readlink] gives it. It is empty for any other file.
	Target string
	// TargetMode is the mode of the file that a symbolic link leads to, or [fs.ModeSymlink] if the link can't be followed.
	// It is zero for any other file.
	TargetMode fs.FileMode
	// Xattrs has the extended attributes in the "user." namespace that the user may read, under their full names.
	// Attributes beyond 128 KiB of names and values are left out. A symbolic link has none.
	Xattrs map[string]string
}

// Inspect is like [Session.Lstat], but gives more details. It takes one round trip.
func (s *Session) Inspect(ctx context.Context, name string) (FileDetails, error) {
	details, err := s.files().Inspect(ctx, name)
	return FileDetails(details), err
}

// InspectDir is like [Session.ReadDir], but describes each entry as [Session.Inspect] does. It takes one round trip.
// If name is a link to a directory, the link is followed. An entry that the guest can list but not describe
// has only a name and a type, so its Owner is empty. If the details take over 128 MiB, the error is [ErrExhausted].
func (s *Session) InspectDir(ctx context.Context, name string) ([]FileDetails, error) {
	entries, err := s.files().InspectDir(ctx, name)
	if err != nil {
		return nil, err
	}
	details := make([]FileDetails, len(entries))
	for i, entry := range entries {
		details[i] = FileDetails(entry)
	}
	return details, nil
}

// A User is an account in a guest.
type User struct {
	Name     string // the UID in decimal, if /etc/passwd has no name for it
	UID, GID int
	Home     string // "/" if /etc/passwd names none
}

// LookupUser describes the user that the session's file operations act as; see [Session.As].
// If the guest has no such user or group, the error is [ErrUnknownUser].
func (s *Session) LookupUser(ctx context.Context) (User, error) {
	user, err := s.files().LookupUser(ctx)
	return User(user), fail("look up a user in", s.name, err)
}

// DiskSpace has the sizes of a guest's file system, in bytes.
// Available leaves out reserved blocks, so Used and Available may add up to less than Total.
type DiskSpace struct{ Total, Used, Available int64 }

// DiskSpace returns the sizes of the file system that holds a file. For "/", that is the session's writable disk.
func (s *Session) DiskSpace(ctx context.Context, name string) (DiskSpace, error) {
	space, err := s.files().DiskSpace(ctx, name)
	return DiskSpace(space), err
}
