// Package treecopy copies files and directory trees into, out of and between guests.
// Package host documents the rules, under Session.Upload and Session.Download.
//
// A copy first scans its whole source into a tree, and then writes that tree to a target.
// Small files, links and directories go in batches, and whatever a batch has not done is then done by itself.
// Each side is either this machine or a guest. Nothing that a guest sends is trusted.
package treecopy

import (
	"context"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/guestfs"
)

// Options control a copy.
type Options struct {
	// Progress, if set, receives one report at a time.
	Progress func(Progress)
	// OverwriteGit lets a download write in a git repository that is already in the target.
	OverwriteGit bool
	// Exclude holds patterns, as in a .gitignore at the top of the source, for what is left out.
	Exclude []string
	// GitIgnore leaves out what git would ignore.
	GitIgnore bool
}

// Progress is a report of how far a copy has come.
type Progress struct {
	Path              string // the source path that the report is about
	SkipReason        string // if not empty, Path is left out of the copy
	Files, TotalFiles int
	Bytes, TotalBytes int64
}

// The values of [Progress.SkipReason].
const (
	SkipSpecial  = "it is not a file, a directory or a link"
	SkipVanished = "it was removed during the copy"
	SkipGit      = "the target has a git repository there"
	SkipName     = "Windows does not allow its name"
	SkipCase     = "another name differs from it only in case"
	SkipLink     = "links are not copied to Windows"
)

// A source is the file system from which a copy reads. Its methods take full paths.
type source interface {
	Stat(ctx context.Context, name string) (fs.FileInfo, error)
	ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error)
	Readlink(ctx context.Context, name string) (string, error)
	open(ctx context.Context, name string, info fs.FileInfo) (io.ReadSeekCloser, error)
	// readBatch returns a result for each step. It need not do any of them.
	readBatch(ctx context.Context, steps []guestfs.Step) []guestfs.Result
	sameFile(a, b fs.FileInfo) bool
	// checkIntact is called when entries have vanished during the copy.
	// It returns an error if the whole tree is gone, or if a crash may have lost the entries.
	checkIntact(ctx context.Context, top string) error
}

// A target is where a copy writes. Its methods take names relative to the top of the copy, which is ".".
type target interface {
	// mkdir makes a directory unless it exists, and returns the mode that the directory has.
	mkdir(ctx context.Context, name string, perm fs.FileMode) (mode fs.FileMode, created bool, err error)
	chmod(ctx context.Context, name string, mode fs.FileMode) error
	setModeAndTime(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error
	write(ctx context.Context, name string, info fs.FileInfo, contents io.Reader) error
	symlink(ctx context.Context, linkTarget, name string) error
	// writeBatch returns a result for each step. It need not do any of them.
	writeBatch(ctx context.Context, steps []guestfs.Step) []guestfs.Result
}

// join appends name to dir. Unlike path.Join it does not clean the result, because a ".." in dir may follow a link.
func join(dir, name string) string {
	switch {
	case name == ".":
		return dir
	case strings.HasSuffix(dir, "/"):
		return dir + name
	}
	return dir + "/" + name
}

// nameInDirectory returns the name that a copy gets inside an existing directory, given the last element of its source.
// The result "." means that only the source's contents are copied.
func nameInDirectory(base string) string {
	if base == ".." || base == "/" || base == `\` {
		return "."
	}
	return base
}

// copyError wraps err in an *fs.PathError. It returns nil if err is nil.
func copyError(name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "copy", Path: name, Err: err}
}
