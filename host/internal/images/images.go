// Package images is a content-addressed store of image files, which any number of processes can use at once:
//
//	HEX.img          an image, under its digest; read-only, and never a link to a file outside
//	name-NAME        a symbolic link to one
//	asset-NAME       the same for an image from the assets, which has its name unless another does
//	.scratch-RANDOM/ a build, locked for as long as it runs
//
// Each change is one rename or unlink, made under a lock on the directory, so a kill can leave only
// a scratch directory or an image that nothing needs. Sweep removes both.
package images

import (
	"regexp"
	"slices"
)

// An Entry is a stored image, under one of its names or none.
type Entry struct {
	Name   string
	Digest string
	Size   int64
	Users  []string
}

// A User is something that needs images, such as a session.
type User struct {
	Name    string
	Digests []string
	Unknown bool // its record can't be read, so it may need any
}

// MaxSize is the limit of an image file: the largest disk that package rootfs makes, and its trailer.
const MaxSize = 65 << 30

const digestPrefix = "sha256:"

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// IsDigest reports whether text has the form of an image's digest.
func IsDigest(text string) bool { return digestPattern.MatchString(text) }

// AreDigests reports whether each text does.
func AreDigests(texts []string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !IsDigest(text) })
}

// BootAsset is the name under which the boot image is kept for the guests that run its init. It is never listed.
const BootAsset = ".boot"
