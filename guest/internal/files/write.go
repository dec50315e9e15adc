//go:build linux

package files

import (
	"io"
	"net"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Write implements FileService.
func (s *Server) Write(stream pb.FileService_WriteServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if len(first.GetData()) > 0 || first.GetCommit() {
		return errkind.Invalid.Errorf("the first message of a write takes only its target; send data and the commit after it")
	}
	target := first.GetTarget()
	request := newMutation(wire.FileWrite, target)
	request.Flags |= flag(wire.Sparse, target.GetSparse())
	return s.run(stream.Context(), target.GetFile(), request.Op, func(helper io.ReadWriter) error {
		reply, err := roundTrip(helper, request, 1)
		if err != nil {
			return err
		}
		_ = stream.Send(&pb.WriteResponse{InPlace: reply[0] == "true"}) // if this fails, so does the next Recv
		// Errors of these writes are ignored. If the helper has stopped reading, its reply says why.
		if forwardData(helper, stream) {
			_ = wire.WriteOK(helper)
		} else {
			_ = wire.WriteFailure(helper, &wire.Failure{Message: "the data ended without a commit, or came in pieces over 1 MiB"})
		}
		_, err = wire.ReadReply(helper, 0)
		return err
	})
}

// forwardData copies the stream's data to the helper. It reports whether it reached the commit.
func forwardData(helper io.Writer, stream pb.FileService_WriteServer) bool {
	for {
		var request pb.WriteRequest
		message := bulk.Incoming{Rest: &request, Field: request.ProtoReflect().Descriptor().Fields().ByName("data").Number()}
		if stream.RecvMsg(&message) != nil {
			return false
		}
		passed := forwardPiece(helper, append(message.Data, request.GetData()))
		message.Free()
		if !passed || request.GetCommit() {
			return passed
		}
	}
}

// forwardPiece is wire.WriteData for a piece that is split over several buffers. It uses a single write, so
// the helper wakes only once.
func forwardPiece(helper io.Writer, parts net.Buffers) bool {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size == 0 || size > wire.MaxWrite {
		return size == 0
	}
	parts = slices.Insert(parts, 0, wire.DataHeader(size))
	_, err := parts.WriteTo(helper)
	return err == nil
}

// attributes are the fields that a write and a change have in common.
type attributes interface {
	GetFile() *pb.FileRef
	GetMode() uint32
	GetModified() *timestamppb.Timestamp
	GetNoSync() bool
}

func newMutation(op string, a attributes) *wire.FileRequest {
	return &wire.FileRequest{
		Op: op, Path: string(a.GetFile().GetPath()), Mode: int64(a.GetMode() & 0o7777),
		Flags:   flag(wire.NoSync, a.GetNoSync()) | flag(wire.SetTime, a.GetModified() != nil),
		Seconds: a.GetModified().GetSeconds(), Nanos: int64(a.GetModified().GetNanos()),
	}
}
