package host

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/transfer"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// Images is a project's store of images. It comes from [Host.Images] or [OpenImages], and needs no closing.
//
// An image's name must match [a-z0-9][a-z0-9._-]{0,62}. Giving a name to another image, or removing it,
// never changes a session: an image stays for as long as it has a name or a user.
type Images struct{ store imageStore }

// An imageStore is a directory of images, or a client of a host's ImageService.
type imageStore interface {
	Add(ctx context.Context, name, path string) (images.Entry, error)
	Build(ctx context.Context, name string, write func(dst string) error) (images.Entry, error)
	Architecture(ctx context.Context) (string, error)
	Get(ctx context.Context, nameOrDigest string) (images.Entry, error)
	List() ([]images.Entry, error)
	Remove(name string) error
}

// An Image is a read-only disk in the store.
type Image struct {
	Name   string // empty if the image has users but no name
	Digest string // "sha256:" and 64 hex digits
	Size   int64  // in bytes
	// Users, which [Images.List] fills in, are the sessions that have it as their image or a tool disk.
	// A snapshot's name follows "snapshot/", and the name of a throwaway host's session follows "throwaway/".
	Users []string
	// Config, which [Images.Get] fills in, holds the settings that are stored in the image. Otherwise it is nil.
	Config *imagefile.Config
}

// Images returns the host's store of images. Its methods go through the host, so they need no access to [Config.Dir].
func (h *Host) Images() *Images { return &Images{transfer.Images{Conn: h.conn}} }

// OpenImages returns the default project's images in dir, which is as in [Config.Dir]. It works on the directory itself,
// so it needs no host, VMM or assets. Any number of processes can use the store at once, even while a host has the directory open.
//
// The store accepts only images for the guests' CPU. That is the CPU of the kernel in the default assets,
// or this machine's if there are none.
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

// Build is [Images.Add] for a file that doesn't exist yet: write makes it at dst. With [OpenImages], dst is inside
// the store, which saves a copy. If write fails, ctx ends or the process dies, the store stays as it was.
func (s *Images) Build(ctx context.Context, name string, write func(dst string) error) (Image, error) {
	entry, err := s.store.Build(ctx, name, write)
	return Image(entry), fail("add image", "", err)
}

// AddStock gives a name to a stock image, such as "stock:dev". The host builds each stock image once, with
// [Config.BuildStock], which can take minutes. All projects share that build, and it counts against no quota.
// The Images must be from [Host.Images].
func (s *Images) AddStock(ctx context.Context, name, recipe string) (Image, error) {
	client, ok := s.store.(transfer.Images)
	if !ok {
		return Image{}, fail("add image", "", errkind.Invalid.Errorf("only a host shares stock images; use Build, or Host.Images"))
	}
	entry, err := client.AddStock(ctx, name, recipe)
	return Image(entry), fail("add image", "", err)
}

// Platform returns the platform that the store's images must be for, such as "linux/amd64".
func (s *Images) Platform(ctx context.Context) (string, error) {
	cpu, err := s.store.Architecture(ctx)
	return "linux/" + cpu, fail("list images", "", err)
}

// Get describes the image that has a name or a digest, with its settings. If there is none, the error is [fs.ErrNotExist].
func (s *Images) Get(ctx context.Context, nameOrDigest string) (Image, error) {
	entry, err := s.store.Get(ctx, nameOrDigest)
	return Image(entry), fail("describe image", "", err)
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
