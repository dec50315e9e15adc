//go:build linux

package server

import (
	"bufio"
	"io"

	"github.com/waxvm/waxvm/host/internal/snapshot"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// moveService implements MoveService, which move.proto documents.
type moveService struct {
	pb.UnimplementedMoveServiceServer
}

func (moveService) Export(request *pb.ExportRequest, stream pb.MoveService_ExportServer) error {
	ctx := stream.Context()
	s, err := sessionOf(ctx)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(exportWriter{stream}, protocol.MaxChunk)
	with := snapshot.ExportContents{Images: !request.GetWithoutImages(), Checkpoints: request.GetWithCheckpoints()}
	if err := projectOf(ctx).Snapshots.Export(ctx, s, w, with); err != nil {
		return err
	}
	return w.Flush()
}

func (moveService) Import(stream pb.MoveService_ImportServer) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	r := requestOf(ctx)
	if err := r.project.Snapshots.Import(ctx, r.author(), r.name, newUpload(first, stream.Recv), first.GetRequestId()); err != nil {
		return err
	}
	return stream.SendAndClose(&pb.ImportResponse{})
}

type exportWriter struct{ stream pb.MoveService_ExportServer }

func (w exportWriter) Write(p []byte) (int, error) {
	return len(p), w.stream.Send(&pb.ExportResponse{Data: p})
}

// A dataMessage is one message of an upload.
type dataMessage interface{ GetData() []byte }

// An upload reads the data in a client's stream of messages.
type upload[M dataMessage] struct {
	receive func() (M, error)
	unread  []byte
}

func newUpload[M dataMessage](first M, receive func() (M, error)) io.Reader {
	return &upload[M]{receive, first.GetData()}
}

func (u *upload[M]) Read(p []byte) (int, error) {
	for len(u.unread) == 0 {
		message, err := u.receive()
		if err != nil {
			return 0, err
		}
		u.unread = message.GetData()
	}
	n := copy(p, u.unread)
	u.unread = u.unread[n:]
	return n, nil
}
