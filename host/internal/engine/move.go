//go:build linux

package engine

import (
	"bufio"
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A mover is the engine's MoveService. Its RPCs are streams, which go through gRPC in memory.
type mover struct {
	pb.UnimplementedMoveServiceServer
	engine *Engine
	server *grpc.Server
	conn   *grpc.ClientConn
}

func startMover(e *Engine) (_ *mover, err error) {
	m, listener := &mover{engine: e, server: grpc.NewServer(rpc.ServerOptions()...)}, bufconn.Listen(protocol.Window)
	m.conn, err = grpc.NewClient("passthrough:///mover", append(rpc.DialOptions(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return nil, err
	}
	pb.RegisterMoveServiceServer(m.server, m)
	e.work.Go(func() { _ = m.server.Serve(listener) })
	context.AfterFunc(e.life, func() { m.server.Stop(); m.conn.Close() })
	return m, nil
}

func (m *mover) Export(request *pb.ExportRequest, stream pb.MoveService_ExportServer) error {
	return m.serve(stream.Context(), func(ctx context.Context) error {
		s, err := m.engine.session(request.GetName())
		if err != nil {
			return err
		}
		w := bufio.NewWriterSize(exportWriter{stream}, protocol.MaxChunk)
		if err := s.export(ctx, w, !request.GetWithoutImages()); err != nil {
			return err
		}
		return w.Flush()
	})
}

func (m *mover) Import(stream pb.MoveService_ImportServer) error {
	return m.serve(stream.Context(), func(ctx context.Context) error {
		first, err := stream.Recv()
		if err == nil {
			name, requestID := first.GetName(), first.GetRequestId()
			err = createOnce(m.engine.store.Sessions, name, requestID, func() error {
				return m.engine.importSession(ctx, name, requestID, &importReader{stream, first.GetData()})
			})
		}
		if err != nil {
			return err
		}
		return stream.SendAndClose(&pb.ImportResponse{})
	})
}

func (m *mover) serve(ctx context.Context, do func(context.Context) error) error {
	ctx, end, err := m.engine.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	if err := do(ctx); err != nil {
		return explain(ctx, err)
	}
	return nil
}

type exportWriter struct{ stream pb.MoveService_ExportServer }

func (w exportWriter) Write(p []byte) (int, error) {
	return len(p), w.stream.Send(&pb.ExportResponse{Data: p})
}

type importReader struct {
	stream pb.MoveService_ImportServer
	unread []byte
}

func (r *importReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		request, err := r.stream.Recv()
		if err != nil {
			return 0, err
		}
		r.unread = request.GetData()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
