//go:build linux

package server

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/images"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// imageService implements ImageService, which image.proto documents.
type imageService struct {
	pb.UnimplementedImageServiceServer
}

func (imageService) ListImages(ctx context.Context, request *pb.ListImagesRequest) (*pb.ListImagesResponse, error) {
	store := projectOf(ctx).Images()
	if request.GetOnly() != "" {
		entry, err := store.Get(ctx, request.GetOnly())
		return &pb.ListImagesResponse{Architecture: store.Arch, Images: []*pb.Image{imageOf(entry)}}, err
	}
	entries, err := store.List()
	response := pb.ListImagesResponse{Architecture: store.Arch}
	for _, entry := range entries {
		response.Images = append(response.Images, imageOf(entry))
	}
	return &response, err
}

func (imageService) AddImage(stream pb.ImageService_AddImageServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	entry, err := projectOf(stream.Context()).AddImage(stream.Context(), first.GetName(), newUpload(first, stream.Recv))
	if err != nil {
		return err
	}
	return stream.SendAndClose(&pb.AddImageResponse{Image: imageOf(entry)})
}

func (imageService) AddStockImage(ctx context.Context, request *pb.AddStockImageRequest) (*pb.AddStockImageResponse, error) {
	entry, err := projectOf(ctx).AddStockImage(ctx, request.GetName(), request.GetRecipe())
	return &pb.AddStockImageResponse{Image: imageOf(entry)}, err
}

func (imageService) RemoveImage(ctx context.Context, request *pb.RemoveImageRequest) (*pb.RemoveImageResponse, error) {
	return &pb.RemoveImageResponse{}, projectOf(ctx).Images().Remove(request.GetName())
}

func imageOf(entry images.Entry) *pb.Image {
	image := &pb.Image{Name: entry.Name, Digest: entry.Digest, Size: entry.Size, Users: entry.Users}
	if c := entry.Config; c != nil {
		image.Config = &pb.ImageConfig{
			Architecture: c.Architecture, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, Entrypoint: c.Entrypoint, Cmd: c.Cmd,
			Init: c.Init, Containers: c.Containers, Cpus: int64(c.CPUs), Memory: c.Memory,
		}
	}
	return image
}
