package host

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/images"
)

// Images is the store of images in a directory of sessions. It needs no VMM, assets or closing, and any
// number of processes can use it at once, beside the host that has the directory open.
//
// An image's name must match [a-z0-9][a-z0-9._-]{0,62}. Giving a name to another image, or removing it,
// never changes a session: an image stays for as long as it has a name or a user.
type Images struct{ store imageStore }

type imageStore interface {
	Add(ctx context.Context, name, path string) (images.Entry, error)
	Build(ctx context.Context, name string, write func(dst string) error) (images.Entry, error)
	List() ([]images.Entry, error)
	Remove(name string) error
}

// An Image is a read-only disk in the store.
type Image struct {
	Name   string // empty if only its users keep it
	Digest string // "sha256:" and 64 hex digits
	Size   int64  // in bytes
	// Users, which [Images.List] fills in, are the sessions that have it as their image or a tool disk.
	// Those of a throwaway host are "throwaway/" and their name, and snapshots are "snapshot/" and theirs.
	Users []string
}

// OpenImages returns the images in dir, which is as in [Config.Dir].
// It takes only images for the guests' CPU: that of the kernel that an empty [Config.Assets] finds, or else this machine's.
func OpenImages(dir string) (*Images, error) {
	store, err := openImageStore(dir)
	if err != nil {
		return nil, fail("open images", "", err)
	}
	return &Images{store}, nil
}

// Add stores a copy of an image file, as package rootfs makes them, and checks its digest.
func (s *Images) Add(ctx context.Context, name, file string) (Image, error) {
	entry, err := s.store.Add(ctx, name, file)
	return Image(entry), fail("add image", "", err)
}

// Build is [Images.Add] without the copy: write makes the image file at dst, inside the store.
// If it fails, ctx ends or the process dies, the store stays as it was.
func (s *Images) Build(ctx context.Context, name string, write func(dst string) error) (Image, error) {
	entry, err := s.store.Build(ctx, name, write)
	return Image(entry), fail("add image", "", err)
}

// List returns an Image for each name, in order, and then those that have none.
// The asset "base" is among them once it has been used.
func (s *Images) List() ([]Image, error) {
	entries, err := s.store.List()
	if err != nil {
		return nil, fail("list images", "", err)
	}
	list := make([]Image, len(entries))
	for i, entry := range entries {
		list[i] = Image(entry)
	}
	return list, nil
}

// Remove removes a name. Its image goes too, now or with its last user.
// If there is no such name, the error is [fs.ErrNotExist].
func (s *Images) Remove(name string) error {
	return fail("remove image", "", s.store.Remove(name))
}
