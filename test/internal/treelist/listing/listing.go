// Package listing has the form in which `treelist -gob` describes a tree.
package listing

import "io/fs"

// A Tree has a directory's files by their relative paths. The directory itself is ".".
type Tree map[string]File

// A File is a file of any type.
type File struct {
	Mode     fs.FileMode
	UID, GID int
	Xattrs   []string // each is name=value, in order
	Content  string   // the bytes of a regular file, or the target of a link
	Modified int64    // in nanoseconds

	// These are zero for a directory.
	Links     int
	FirstName string // of the file's hard links in the tree

	// Inode and Born tell one file from another, and need not be the same in a copy.
	Inode uint64
	Born  int64
}
