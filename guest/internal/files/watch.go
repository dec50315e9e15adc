//go:build linux

package files

import (
	"io"

	"github.com/waxvm/waxvm/guest/internal/wire"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var fileOps = map[int64]pb.FileOp{
	wire.Created: pb.FileOp_FILE_OP_CREATED,
	wire.Written: pb.FileOp_FILE_OP_WRITTEN,
	wire.Removed: pb.FileOp_FILE_OP_REMOVED,
	wire.Renamed: pb.FileOp_FILE_OP_RENAMED,
	wire.Changed: pb.FileOp_FILE_OP_CHANGED,
}

// WatchDir implements FileService. The init queues no events. If the client is slow, the helper blocks,
// and in the end the helper reports that the kernel's queue has overflowed.
func (s *Server) WatchDir(r *pb.WatchDirRequest, stream pb.FileService_WatchDirServer) error {
	request := &wire.FileRequest{Op: wire.FileWatch, Path: string(r.GetFile().GetPath()), Flags: flag(wire.Recursive, r.GetRecursive())}
	return s.run(stream.Context(), r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		page, err := roundTrip(helper, request, 0)
		for err == nil {
			response := new(pb.WatchDirResponse)
			for _, field := range page {
				event, err := wire.ParseFileEvent(field)
				if err != nil {
					return err
				}
				response.Events = append(response.Events, &pb.FileEvent{Name: []byte(event.Name), Op: fileOps[event.Op]})
			}
			if err := stream.Send(response); err != nil {
				return err
			}
			page, err = wire.ReadReply(helper, 1)
		}
		return err
	})
}
