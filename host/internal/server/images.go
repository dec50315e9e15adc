//go:build linux

package server

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/images"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// imageService implements ImageService, which image.proto documents.
type imageService struct {
	pb.UnimplementedImageServiceServer
	engine *engine.Engine
}

func (svc imageService) ListImages(context.Context, *pb.ListImagesRequest) (*pb.ListImagesResponse, error) {
	entries, err := svc.engine.Images().List()
	var response pb.ListImagesResponse
	for _, entry := range entries {
		response.Images = append(response.Images, imageOf(entry))
	}
	return &response, err
}

func (svc imageService) AddImage(stream pb.ImageService_AddImageServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	entry, err := svc.engine.AddImage(stream.Context(), first.GetName(), newUpload(first, stream.Recv))
	if err != nil {
		return err
	}
	return stream.SendAndClose(&pb.AddImageResponse{Image: imageOf(entry)})
}

func (svc imageService) RemoveImage(_ context.Context, request *pb.RemoveImageRequest) (*pb.RemoveImageResponse, error) {
	return &pb.RemoveImageResponse{}, svc.engine.Images().Remove(request.GetName())
}

func imageOf(entry images.Entry) *pb.Image {
	return &pb.Image{Name: entry.Name, Digest: entry.Digest, Size: entry.Size, Users: entry.Users}
}
