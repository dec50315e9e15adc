package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// Images is a client of a host's ImageService. It has the same methods as an [images.Store].
type Images struct{ Conn grpc.ClientConnInterface }

func (i Images) service() pb.ImageServiceClient { return pb.NewImageServiceClient(i.Conn) }

// Add uploads the image file at path, and gives it a name.
func (i Images) Add(ctx context.Context, name, path string) (images.Entry, error) {
	// A file that is no image is refused here, where the error can name it, and before it is sent.
	_, err := imagefile.Read(path)
	if err = cmp.Or(protocol.CheckName("image", name), err); err != nil {
		return images.Entry{}, err
	}
	file, err := os.Open(path)
	if err != nil {
		return images.Entry{}, err
	}
	defer file.Close()
	next := func(data []byte) *pb.AddImageRequest { return &pb.AddImageRequest{Data: data} }
	var backoff retry.Backoff
	for {
		began := time.Now()
		contents := io.NewSectionReader(file, 0, math.MaxInt64)
		response, err := upload(ctx, i.service().AddImage, &pb.AddImageRequest{Name: name}, next, contents)
		if err == nil {
			return entryOf(response.GetImage()), nil
		}
		backoff.ResetIfLongLived(began)
		if err := backoff.Wait(ctx, err); err != nil {
			return images.Entry{}, err
		}
	}
}

// Build has write make an image file in a temporary directory, and uploads that file.
func (i Images) Build(ctx context.Context, name string, write func(dst string) error) (images.Entry, error) {
	if err := protocol.CheckName("image", name); err != nil {
		return images.Entry{}, err
	}
	dir, err := os.MkdirTemp("", "waxvm-image-")
	if err != nil {
		return images.Entry{}, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "image")
	if err := write(path); err != nil {
		return images.Entry{}, err
	}
	return i.Add(ctx, name, path)
}

// AddStock gives a name to a stock image that the host builds.
func (i Images) AddStock(ctx context.Context, name, recipe string) (images.Entry, error) {
	response, err := retry.Do(ctx, i.service().AddStockImage, &pb.AddStockImageRequest{Name: name, Recipe: recipe})
	return entryOf(response.GetImage()), err
}

// Architecture returns the CPU that the host's images must be for.
func (i Images) Architecture(ctx context.Context) (string, error) {
	response, err := retry.Do(ctx, i.service().ListImages, &pb.ListImagesRequest{})
	return response.GetArchitecture(), err
}

// List returns the host's images.
func (i Images) List() (entries []images.Entry, _ error) {
	response, err := retry.Do(context.Background(), i.service().ListImages, &pb.ListImagesRequest{})
	for _, image := range response.GetImages() {
		entries = append(entries, entryOf(image))
	}
	return entries, err
}

// Get returns the entry of the image that has a name or a digest, with its settings.
func (i Images) Get(ctx context.Context, nameOrDigest string) (images.Entry, error) {
	if !images.IsDigest(nameOrDigest) {
		if err := protocol.CheckName("image", nameOrDigest); err != nil {
			return images.Entry{}, err
		}
	}
	response, err := retry.Do(ctx, i.service().ListImages, &pb.ListImagesRequest{Only: nameOrDigest})
	if err != nil {
		return images.Entry{}, err
	}
	found := response.GetImages()
	if len(found) != 1 || found[0].GetConfig() == nil {
		return images.Entry{}, errors.New("the daemon is older than its client, and can't tell an image's settings; restart it")
	}
	return entryOf(found[0]), nil
}

// Remove removes a name.
func (i Images) Remove(name string) error {
	if err := protocol.CheckName("image", name); err != nil {
		return err
	}
	return retry.Remove(context.Background(), i.service().RemoveImage, &pb.RemoveImageRequest{Name: name})
}

func entryOf(image *pb.Image) images.Entry {
	entry := images.Entry{Name: image.GetName(), Digest: image.GetDigest(), Size: image.GetSize(), Users: image.GetUsers()}
	if c := image.GetConfig(); c != nil {
		entry.Config = &imagefile.Config{
			Architecture: c.GetArchitecture(), Env: c.GetEnv(), User: c.GetUser(), WorkingDir: c.GetWorkingDir(),
			Entrypoint: c.GetEntrypoint(), Cmd: c.GetCmd(),
			Init: c.GetInit(), Containers: c.GetContainers(), CPUs: int(c.GetCpus()), Memory: c.GetMemory(),
		}
	}
	return entry
}
