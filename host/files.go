package host

import (
	"bytes"
	"context"
	"io"
	"io/fs"

	"github.com/waxvm/waxvm/host/internal/guestfs"
)

// As returns a view of the same session as one of its users. File operations on the view have that user's
// permissions, and its commands have that user as their default [Cmd.User].
// The user is USER or USER:GROUP. An empty user means [Spec.User], or the image's, or else root.
func (s *Session) As(user string) *Session {
	view := *s
	view.user = user
	return &view
}

// Privileged returns a view of the same session whose file operations pass permission checks as the guest's root does.
// The files and directories that they create still belong to the view's user and group; see [Session.As].
// Commands are not affected.
//
// A VM that an older waxvm booted grants only the user's own permissions, until the session has been put to sleep.
func (s *Session) Privileged() *Session {
	view := *s
	view.privileged = true
	return &view
}

func (s *Session) files() guestfs.Client {
	return guestfs.Client{Route: s.route(), User: s.user, Privileged: s.privileged}
}

// A FileOwner is what the Sys method of a guest file's [fs.FileInfo] returns.
type FileOwner = struct {
	UID, GID int
}

// Stat describes a file in the guest, following links. The result's Sys method returns a [FileOwner].
//
// In all file operations, a path may contain any bytes. A relative path starts in [Spec.Dir], or else the image's directory.
// An error is an [*fs.PathError]. It wraps a [syscall.Errno] if the guest's kernel refused the operation.
func (s *Session) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	return s.files().Stat(ctx, name)
}

// Lstat is like [Session.Stat], but describes a symbolic link itself.
func (s *Session) Lstat(ctx context.Context, name string) (fs.FileInfo, error) {
	return s.files().Lstat(ctx, name)
}

// Readlink returns the target of a symbolic link.
func (s *Session) Readlink(ctx context.Context, name string) (string, error) {
	return s.files().Readlink(ctx, name)
}

// ReadDir returns the entries of a directory, sorted by name. It refuses a directory with over 500,000 entries.
func (s *Session) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	return s.files().ReadDir(ctx, name)
}

// ReadFile reads a file to its end, whatever size the file claims to have.
// It refuses a file of over 256 MiB. [Session.Open] has no such limit.
func (s *Session) ReadFile(ctx context.Context, name string) ([]byte, error) {
	return s.files().ReadFile(ctx, name)
}

// WriteFile replaces a file's contents in one step, and returns once they are on disk.
// If it fails or is canceled before all the data is sent, the file stays as it was. It follows a symbolic link.
//
// An existing file keeps its mode, owner, ACL and extended attributes. A new file gets perm, less the umask of 022.
// The user must be allowed to write both the file and its directory, and to give the replacement the same owner.
//
// Anything other than a regular file, such as a FIFO, a device or a setting in /proc, is written in place.
func (s *Session) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	return s.files().WriteFile(ctx, name, bytes.NewReader(data), perm)
}

// WriteFileFrom is like [Session.WriteFile], but streams contents of any size from source.
// If the connection is lost or the session is put to sleep, it starts again if source is an [io.Seeker].
// With any other source it fails with [ErrInterrupted].
func (s *Session) WriteFileFrom(ctx context.Context, name string, source io.Reader, perm fs.FileMode) error {
	return s.files().WriteFile(ctx, name, source, perm)
}

// Mkdir makes a directory with the mode perm, less the umask of 022.
//
// Like every other change to files, it is on disk when it returns, and a lost connection does not make it
// happen twice. If the VM ends and it is unknown whether the change was made, the error is [ErrInterrupted].
// It is never a false [fs.ErrExist] or [fs.ErrNotExist].
func (s *Session) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return s.files().Mkdir(ctx, name, perm)
}

// MkdirAll makes a directory and any missing parents. It does nothing if the directory exists.
func (s *Session) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	return s.files().MkdirAll(ctx, name, perm)
}

// Chmod sets the mode of a file, following links.
func (s *Session) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return s.files().Chmod(ctx, name, mode)
}

// SetXattr sets an extended attribute of a file, following links. The attribute's name includes its namespace,
// as in "user.origin". A name has at most 255 bytes, and a value at most 64 KiB. A file system may allow less.
func (s *Session) SetXattr(ctx context.Context, name, attr, value string) error {
	return s.files().SetXattr(ctx, name, attr, value)
}

// RemoveXattr removes an extended attribute of a file, following links.
// If the file has no such attribute, the error is [syscall.ENODATA].
func (s *Session) RemoveXattr(ctx context.Context, name, attr string) error {
	return s.files().RemoveXattr(ctx, name, attr)
}

// Remove removes a file, a link or an empty directory.
func (s *Session) Remove(ctx context.Context, name string) error {
	return s.files().Remove(ctx, name)
}

// RemoveAll removes a path and everything under it, without following links. It does nothing if the path does not exist.
func (s *Session) RemoveAll(ctx context.Context, name string) error {
	return s.files().RemoveAll(ctx, name)
}

// Symlink makes name a symbolic link to target. An error is an [*os.LinkError].
func (s *Session) Symlink(ctx context.Context, target, name string) error {
	return s.files().Symlink(ctx, target, name)
}

// Rename moves a file or a directory within one file system. It replaces any file or empty directory at the new path.
// An error is an [*os.LinkError].
func (s *Session) Rename(ctx context.Context, from, to string) error {
	return s.files().Rename(ctx, from, to)
}

// FS returns the guest's files as an [fs.FS] whose root is /. Its operations fail once ctx ends.
// It is also an [fs.ReadDirFS], [fs.ReadFileFS], [fs.ReadLinkFS] and [fs.StatFS].
// As package fs requires, it refuses names that are not UTF-8. The session's own methods accept them.
func (s *Session) FS(ctx context.Context) fs.FS { return s.files().FS(ctx) }

// A File is a guest's file or directory, open for reading. It is safe for concurrent use.
//
// A File that has not been read for a few seconds holds nothing open in the guest, so the session may sleep.
// The next read continues from the same offset, as it does after a lost connection.
// That read fails with [ErrInterrupted] if the file has changed since it was first read.
type File struct{ file *guestfs.File }

var _ interface {
	fs.ReadDirFile
	io.ReaderAt
	io.Seeker
} = (*File)(nil)

// Open opens a file or a directory for reading. Reads fail once ctx ends.
func (s *Session) Open(ctx context.Context, name string) (*File, error) {
	file, err := s.files().Open(ctx, name)
	if err != nil {
		return nil, err
	}
	return &File{file}, nil
}

// Stat describes the file as it was when it was opened.
func (f *File) Stat() (fs.FileInfo, error) { return f.file.Stat() }

// Read reads from the file's offset. The guest sends a few MiB ahead of that offset.
func (f *File) Read(p []byte) (int, error) { return f.file.Read(p) }

// ReadAt reads a range of the file. The guest sends only that range.
func (f *File) ReadAt(p []byte, offset int64) (int, error) { return f.file.ReadAt(p, offset) }

// Seek sets the offset of the next Read. [io.SeekEnd] refers to the size that the file had when it was opened.
func (f *File) Seek(offset int64, whence int) (int64, error) { return f.file.Seek(offset, whence) }

// ReadDir returns the next entries of a directory, as [fs.ReadDirFile] describes.
func (f *File) ReadDir(n int) ([]fs.DirEntry, error) { return f.file.ReadDir(n) }

// Close closes the file, and interrupts any read that is waiting.
func (f *File) Close() error { return f.file.Close() }
