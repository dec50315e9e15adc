//go:build linux

package files

import (
	"context"
	"io"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/guest/internal/wire"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Stat implements FileService.
func (s *Server) Stat(ctx context.Context, r *pb.StatRequest) (*pb.StatResponse, error) {
	request := &wire.FileRequest{
		Op: wire.FileStat, Path: string(r.GetFile().GetPath()),
		Flags: flag(wire.NoFollow, r.GetNoFollow()) | flag(wire.Readable, r.GetReadable()),
	}
	response := new(pb.StatResponse)
	return response, s.run(ctx, r.GetFile(), request.Op, func(helper io.ReadWriter) (err error) {
		response.Info, err = requestInfo(helper, request)
		return err
	})
}

// ReadLink implements FileService.
func (s *Server) ReadLink(ctx context.Context, r *pb.ReadLinkRequest) (*pb.ReadLinkResponse, error) {
	request := &wire.FileRequest{Op: wire.FileReadLink, Path: string(r.GetFile().GetPath())}
	response := new(pb.ReadLinkResponse)
	return response, s.run(ctx, r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		reply, err := roundTrip(helper, request, 1)
		if err == nil {
			response.Target = []byte(reply[0])
		}
		return err
	})
}

// List implements FileService.
func (s *Server) List(r *pb.ListRequest, stream pb.FileService_ListServer) error {
	request := &wire.FileRequest{Op: wire.FileList, Path: string(r.GetFile().GetPath())}
	return s.run(stream.Context(), r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		page, err := roundTrip(helper, request, 0)
		for len(page) > 0 {
			response := new(pb.ListResponse)
			for _, field := range page {
				info, err := wire.ParseFileInfo(field)
				if err != nil {
					return err
				}
				response.Entries = append(response.Entries, &pb.FileEntry{Name: []byte(info.Name), Info: infoOf(info), Errno: int32(info.Errno)})
			}
			if err := stream.Send(response); err != nil {
				return err
			}
			page, err = wire.ReadReply(helper, 0)
		}
		return err
	})
}

// Read implements FileService.
func (s *Server) Read(r *pb.ReadRequest, stream pb.FileService_ReadServer) error {
	request := &wire.FileRequest{Op: wire.FileRead, Path: string(r.GetFile().GetPath()), Offset: r.GetOffset(), Length: r.GetLength()}
	return s.run(stream.Context(), r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		info, err := requestInfo(helper, request)
		if err != nil {
			return err
		}
		buffer := buffers.Get().(*[wire.MaxRead]byte)
		defer buffers.Put(buffer)
		response := &pb.ReadResponse{Info: info}
		for {
			if err := stream.Send(response); err != nil {
				return err
			}
			data, err := wire.ReadData(helper, buffer[:])
			if err != nil || data == nil {
				return err
			}
			response = &pb.ReadResponse{Data: data}
		}
	})
}

func requestInfo(helper io.ReadWriter, request *wire.FileRequest) (*pb.FileInfo, error) {
	reply, err := roundTrip(helper, request, 1)
	if err != nil {
		return nil, err
	}
	info, err := wire.ParseFileInfo(reply[0])
	return infoOf(info), err
}

func infoOf(i wire.FileInfo) *pb.FileInfo {
	return &pb.FileInfo{
		Mode: uint32(i.Mode), Size: i.Size, Uid: uint32(i.UID), Gid: uint32(i.GID), Inode: uint64(i.Inode),
		Modified: &timestamppb.Timestamp{Seconds: i.Seconds, Nanos: int32(i.Nanos)},
	}
}

func flag(value int64, set bool) int64 {
	if set {
		return value
	}
	return 0
}
