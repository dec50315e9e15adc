//go:build linux

package files

import (
	"context"
	"io"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/guest/internal/wire"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Stat implements FileService.
func (s *Server) Stat(ctx context.Context, r *pb.StatRequest) (*pb.StatResponse, error) {
	request := &wire.FileRequest{
		Op: wire.FileStat, Path: string(r.GetFile().GetPath()),
		Flags: flag(wire.NoFollow, r.GetNoFollow() || r.GetDetails()) | flag(wire.Readable, r.GetReadable()) | flag(wire.Details, r.GetDetails()),
	}
	response := new(pb.StatResponse)
	return response, s.run(ctx, r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		reply, err := roundTrip(helper, request, fieldsPerEntry(request))
		if err != nil {
			return err
		}
		entry, err := parseEntry(reply)
		response.Info, response.Details = entry.GetInfo(), entry.GetDetails()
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
	request := &wire.FileRequest{Op: wire.FileList, Path: string(r.GetFile().GetPath()), Flags: flag(wire.Details, r.GetDetails())}
	return s.run(stream.Context(), r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		page, err := roundTrip(helper, request, 0)
		for len(page) > 0 {
			response := new(pb.ListResponse)
			for fields := range slices.Chunk(page, fieldsPerEntry(request)) {
				entry, err := parseEntry(fields)
				if err != nil {
					return err
				}
				response.Entries = append(response.Entries, entry)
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

// StatFS implements FileService.
func (s *Server) StatFS(ctx context.Context, r *pb.StatFSRequest) (*pb.StatFSResponse, error) {
	request := &wire.FileRequest{Op: wire.FileStatFS, Path: string(r.GetFile().GetPath())}
	response := new(pb.StatFSResponse)
	return response, s.run(ctx, r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		reply, err := roundTrip(helper, request, 1)
		if err != nil {
			return err
		}
		space, err := wire.ParseDiskSpace(reply[0])
		response.Total, response.Used, response.Available = space.Total, space.Used, space.Available
		return err
	})
}

// LookupUser implements FileService.
func (s *Server) LookupUser(ctx context.Context, r *pb.LookupUserRequest) (*pb.LookupUserResponse, error) {
	request := &wire.FileRequest{Op: wire.FileUser}
	response := new(pb.LookupUserResponse)
	// The helper is privileged, because the user may not be allowed to read /etc/passwd.
	return response, s.run(ctx, &pb.FileRef{User: r.GetUser(), Privileged: true}, request.Op, func(helper io.ReadWriter) error {
		reply, err := roundTrip(helper, request, 1)
		if err != nil {
			return err
		}
		user, err := wire.ParseUser(reply[0])
		response.Name, response.Home = []byte(user.Name), []byte(user.Home)
		response.Uid, response.Gid = uint32(user.UID), uint32(user.GID)
		return err
	})
}

// fieldsPerEntry returns how many fields describe one file in the replies to a request.
func fieldsPerEntry(request *wire.FileRequest) int {
	if request.Has(wire.Details) {
		return 2
	}
	return 1
}

// parseEntry converts a wire.FileInfo, and the wire.FileDetails that may follow it.
func parseEntry(fields []string) (*pb.FileEntry, error) {
	info, err := wire.ParseFileInfo(fields[0])
	entry := &pb.FileEntry{Name: []byte(info.Name), Info: infoOf(info), Errno: int32(info.Errno)}
	if err != nil || len(fields) == 1 {
		return entry, err
	}
	details, err := wire.ParseFileDetails(fields[1])
	entry.Details = &pb.FileDetails{
		Owner: []byte(details.Owner), Group: []byte(details.Group), Target: []byte(details.Target), TargetMode: uint32(details.TargetMode),
	}
	for _, xattr := range details.Xattrs {
		entry.Details.Xattrs = append(entry.Details.Xattrs, &pb.Xattr{Name: []byte(xattr.Name), Value: []byte(xattr.Value)})
	}
	return entry, err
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
