package host

import (
	"context"
	"errors"

	"github.com/waxvm/waxvm/host/internal/treecopy"
)

// CopyOptions control [Session.Upload], [Session.Download] and [Session.CopyFrom].
type CopyOptions struct {
	// Progress, if set, is called as the copy advances. The first call comes once the totals are known.
	// Calls come one at a time, and the copy waits for each to return.
	Progress func(CopyProgress)

	// OverwriteGit lets a download write in a .git that already exists in the target.
	// Git on this machine will then run any hooks, and obey any settings, that the guest has put there.
	OverwriteGit bool

	// Exclude leaves out what matches these patterns, which are written as in a .gitignore at the top of the source.
	// They take precedence over GitIgnore, so "!.env" copies a file that git ignores.
	// Inside a .git, only the patterns that have a slash apply.
	Exclude []string

	// GitIgnore leaves out what git ignores, by the source's .gitignore files and .git/info/exclude.
	// Tracked files and .git itself are still copied. Neither side needs git.
	//
	// What Exclude and GitIgnore leave out is not reported to Progress.
	GitIgnore bool
}

// CopyProgress is a report of how far a copy has come.
type CopyProgress struct {
	// Path is the source path that the report is about.
	// A path from a guest is untrusted, and may contain terminal escapes.
	Path string

	// Skipped is true if Path is left out of the copy. Reason then says why.
	Skipped bool
	Reason  SkipReason

	// Files counts the regular files and links that have been copied.
	Files, TotalFiles int

	// Bytes counts the contents that have been copied.
	// It can exceed the total if files grow, and it decreases when a file has to be sent again.
	Bytes, TotalBytes int64
}

// A SkipReason says why a copy leaves out a path and everything under it. Its value is a phrase for people to read.
type SkipReason string

// The reasons for which a path is skipped.
const (
	SkipSpecial  SkipReason = treecopy.SkipSpecial  // it is a device, a FIFO or a socket
	SkipVanished SkipReason = treecopy.SkipVanished // it was removed during the copy
	SkipGit      SkipReason = treecopy.SkipGit      // the target has a git repository there
	SkipName     SkipReason = treecopy.SkipName     // the target is on Windows, which does not allow its name
	SkipCase     SkipReason = treecopy.SkipCase     // the target is on macOS or Windows, and another name differs only in case
	SkipLink     SkipReason = treecopy.SkipLink     // the target is on Windows, and it is a symbolic link
)

// Upload copies a file or a tree from this machine to the guest. It returns once the copy is on the guest's disk.
//
// As with cp -r, the copy goes inside target if that is a directory, and otherwise becomes target.
// A source that ends in "/." stands for the directory's contents.
// If source is a link, it is followed. Links under source are copied as links.
//
// Files and new directories get the permission bits and modification time of their source,
// but no setuid, setgid or sticky bit. Blocks of zeros become holes.
// An entry that is removed during the copy is skipped. Windows has no permission bits, so from there
// directories, scripts and Linux programs get 0755, and other files get 0644.
//
// Each file is replaced in one step, and a copy that fails keeps the files that it had finished.
// A tree can be 256 directories deep and have a million entries.
func (s *Session) Upload(ctx context.Context, source, target string, options CopyOptions) error {
	return copyError(treecopy.Upload(ctx, s.files(), source, target, options.internal()))
}

// Download copies a file or a tree from the guest to this machine. It follows the rules of [Session.Upload],
// except that it applies this process's umask and does not wait for this machine's disk.
//
// Whatever the guest sends, Download writes nothing outside the copy, and follows no link inside it.
// It skips a .git that already exists in the target, unless that .git is the source itself
// or [CopyOptions.OverwriteGit] is set.
// The links that a download creates can point anywhere, so take care when reading the copy.
func (s *Session) Download(ctx context.Context, source, target string, options CopyOptions) error {
	return copyError(treecopy.Download(ctx, s.files(), source, target, options.internal()))
}

// CopyFrom is like [Session.Upload], but reads source from a session, which may be s itself.
// Nothing is stored on this machine.
func (s *Session) CopyFrom(ctx context.Context, from *Session, source, target string, options CopyOptions) error {
	return copyError(treecopy.Between(ctx, from.files(), s.files(), source, target, options.internal()))
}

func (o CopyOptions) internal() treecopy.Options {
	options := treecopy.Options{OverwriteGit: o.OverwriteGit, Exclude: o.Exclude, GitIgnore: o.GitIgnore}
	if o.Progress != nil {
		options.Progress = func(p treecopy.Progress) {
			o.Progress(CopyProgress{
				Path:    p.Path,
				Skipped: p.SkipReason != "", Reason: SkipReason(p.SkipReason),
				Files: p.Files, TotalFiles: p.TotalFiles,
				Bytes: p.Bytes, TotalBytes: p.TotalBytes,
			})
		}
	}
	return options
}

// copyError reports a failure to wake a session as an *Error. The other errors of a copy name their paths already.
func copyError(err error) error {
	if wake, ok := errors.AsType[*treecopy.WakeError](err); ok {
		return fail("wake", wake.Session, wake.Err)
	}
	return err
}
