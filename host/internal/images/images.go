// Package images is a content-addressed store of image files, which any number of processes can use at once:
//
//	HEX.img          an image, named by its digest; read-only, and never a link to a file that could change
//	name-NAME        a symbolic link to the image that has this name
//	asset-NAME       a symbolic link to an image from the assets; name-NAME takes precedence over it
//	asset-.NAME      the same, but hidden: the boot image, or a stock image that all projects share
//	.scratch-RANDOM/ a build's directory, locked for as long as the build runs
//
// Each change is one rename or unlink, made under a lock on the store's directory. A process that is killed
// can leave behind only a scratch directory or an unused image, and Sweep removes both.
package images

import (
	"regexp"
	"slices"

	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// An Entry is a stored image with one of its names. Name is empty if the image has no name.
type Entry struct {
	Name   string
	Digest string
	Size   int64
	Users  []string
	Config *imagefile.Config // set only by Get
}

// A User is something that needs images, such as a session.
type User struct {
	Name    string
	Digests []string
	Unknown bool // the user's record can't be read, so it may need any image
}

// MaxSize is the greatest size of an image file: the largest disk that package rootfs makes, plus its trailer.
const MaxSize = 65 << 30

const digestPrefix = "sha256:"

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// IsDigest reports whether text has the form of an image's digest.
func IsDigest(text string) bool { return digestPattern.MatchString(text) }

// AreDigests reports whether every text has the form of an image's digest.
func AreDigests(texts []string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !IsDigest(text) })
}

// BootAsset is the asset name of the boot image, which the store keeps for the guests that run its init. List leaves it out.
const BootAsset = ".boot"

var plainRecipe = regexp.MustCompile(`^stock:[a-z][a-z0-9-]{0,31}$`)

// IsPlainRecipe reports whether text names a stock recipe with no options. Options would let a key or a Dockerfile
// choose a server to install from.
func IsPlainRecipe(text string) bool { return plainRecipe.MatchString(text) }
