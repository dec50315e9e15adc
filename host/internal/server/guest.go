//go:build linux

package server

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// These services forward each RPC to the guest of the RPC's session, which guestConn finds in the RPC's context.
// A guest's messages are untrusted, and the host passes them on without acting on them.
type (
	callService struct {
		pb.UnimplementedCallServiceServer
	}
	fileService struct {
		pb.UnimplementedFileServiceServer
	}
	checkpointService struct {
		pb.UnimplementedCheckpointServiceServer
	}
	portService struct {
		pb.UnimplementedPortServiceServer
	}
)

func (callService) Follow(request *pb.FollowRequest, client pb.CallService_FollowServer) error {
	return forwardServerStream(pb.NewCallServiceClient(guestConn{}).Follow, request, client)
}

func (callService) Signal(ctx context.Context, request *pb.SignalRequest) (*pb.SignalResponse, error) {
	return pb.NewCallServiceClient(guestConn{}).Signal(ctx, request)
}

func (callService) Interrupt(ctx context.Context, request *pb.InterruptRequest) (*pb.InterruptResponse, error) {
	response, err := pb.NewCallServiceClient(guestConn{}).Interrupt(ctx, request)
	return response, ifOlder(err, "interrupt a turn; kill the turn, and put the session to sleep")
}

func (callService) SendInput(ctx context.Context, request *pb.SendInputRequest) (*pb.SendInputResponse, error) {
	response, err := pb.NewCallServiceClient(guestConn{}).SendInput(ctx, request)
	return response, ifOlder(err, "take input this way; attach to the call, or put the session to sleep")
}

func (callService) Resize(ctx context.Context, request *pb.ResizeRequest) (*pb.ResizeResponse, error) {
	response, err := pb.NewCallServiceClient(guestConn{}).Resize(ctx, request)
	return response, ifOlder(err, "resize a terminal this way; attach to the call, or put the session to sleep")
}

func (callService) ListCalls(ctx context.Context, request *pb.ListCallsRequest) (*pb.ListCallsResponse, error) {
	return pb.NewCallServiceClient(guestConn{}).ListCalls(ctx, request)
}

func (fileService) Stat(ctx context.Context, request *pb.StatRequest) (*pb.StatResponse, error) {
	return pb.NewFileServiceClient(guestConn{}).Stat(ctx, request)
}

func (fileService) ReadLink(ctx context.Context, request *pb.ReadLinkRequest) (*pb.ReadLinkResponse, error) {
	return pb.NewFileServiceClient(guestConn{}).ReadLink(ctx, request)
}

func (fileService) List(request *pb.ListRequest, client pb.FileService_ListServer) error {
	return forwardServerStream(pb.NewFileServiceClient(guestConn{}).List, request, client)
}

func (fileService) Read(request *pb.ReadRequest, client pb.FileService_ReadServer) error {
	return forwardServerStream(pb.NewFileServiceClient(guestConn{}).Read, request, client)
}

func (fileService) Write(client pb.FileService_WriteServer) error {
	return forwardBidiStream(pb.NewFileServiceClient(guestConn{}).Write, client)
}

func (fileService) Change(ctx context.Context, request *pb.ChangeRequest) (*pb.ChangeResponse, error) {
	return pb.NewFileServiceClient(guestConn{}).Change(ctx, request)
}

var errTooManySteps = errkind.Invalid.Errorf("a batch can have up to %d steps", protocol.MaxBatchSteps)

func (fileService) ReadBatch(ctx context.Context, request *pb.ReadBatchRequest) (*pb.ReadBatchResponse, error) {
	if len(request.GetSteps()) > protocol.MaxBatchSteps {
		return nil, errTooManySteps
	}
	return pb.NewFileServiceClient(guestConn{}).ReadBatch(ctx, request)
}

// WriteBatch forwards only the first message, which is the one that has been logged.
func (fileService) WriteBatch(client pb.FileService_WriteBatchServer) error {
	request, err := client.Recv()
	if errors.Is(err, io.EOF) {
		return errkind.Invalid.Errorf("a batch takes one message")
	} else if err != nil {
		return err
	}
	if err := checkWriteBatch(request); err != nil {
		return err
	}
	guest, err := pb.NewFileServiceClient(guestConn{}).WriteBatch(client.Context())
	if err != nil {
		return err
	}
	_ = guest.Send(request) // CloseAndRecv reports the error
	response, err := guest.CloseAndRecv()
	if err != nil {
		return err
	}
	return client.SendAndClose(response)
}

// checkWriteBatch fails unless a batch is within the limit, and each of its steps is a change to a path.
func checkWriteBatch(batch *pb.WriteBatchRequest) error {
	if len(batch.GetSteps()) > protocol.MaxBatchSteps {
		return errTooManySteps
	}
	for i, step := range batch.GetSteps() {
		if !slices.Contains(writeKinds, step.GetKind()) || len(step.GetPath()) == 0 || len(step.GetPath()) > protocol.MaxPath {
			return errkind.Invalid.Errorf("step %d of the batch needs a kind that writes, and a path of up to %d bytes", i, protocol.MaxPath)
		}
	}
	return nil
}

var writeKinds = []pb.BatchKind{
	pb.BatchKind_BATCH_KIND_WRITE, pb.BatchKind_BATCH_KIND_SYMLINK, pb.BatchKind_BATCH_KIND_MKDIR, pb.BatchKind_BATCH_KIND_CHMOD,
}

func (fileService) WatchDir(request *pb.WatchDirRequest, client pb.FileService_WatchDirServer) error {
	err := forwardServerStream(pb.NewFileServiceClient(guestConn{}).WatchDir, request, client)
	return ifOlder(err, "watch files; put the session to sleep")
}

func (fileService) StatFS(ctx context.Context, request *pb.StatFSRequest) (*pb.StatFSResponse, error) {
	response, err := pb.NewFileServiceClient(guestConn{}).StatFS(ctx, request)
	return response, ifOlder(err, "describe a file system; put the session to sleep")
}

func (fileService) LookupUser(ctx context.Context, request *pb.LookupUserRequest) (*pb.LookupUserResponse, error) {
	response, err := pb.NewFileServiceClient(guestConn{}).LookupUser(ctx, request)
	return response, ifOlder(err, "describe a user; put the session to sleep")
}

func (checkpointService) Diff(request *pb.DiffRequest, client pb.CheckpointService_DiffServer) error {
	return ifOlder(forwardServerStream(pb.NewCheckpointServiceClient(guestConn{}).Diff, request, client), noCheckpoints)
}

func (checkpointService) Undo(ctx context.Context, request *pb.UndoRequest) (*pb.UndoResponse, error) {
	response, err := pb.NewCheckpointServiceClient(guestConn{}).Undo(ctx, request)
	return response, ifOlder(err, noCheckpoints)
}

const noCheckpoints = "keep checkpoints; give the session some with `waxvm update --checkpoints`, and put it to sleep"

func (portService) Dial(client pb.PortService_DialServer) error {
	return forwardBidiStream(pb.NewPortServiceClient(guestConn{}).Dial, client)
}

// ifOlder explains the error of a guest that lacks a method. The text says what the guest can't do, and the cure.
func ifOlder(err error, text string) error {
	if status.Code(err) == codes.Unimplemented {
		return hosterr.OlderGuest(text)
	}
	return err
}

// forwardServerStream sends a guest one request, and passes all its responses to the client.
func forwardServerStream[Request, Response any](
	open func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request *Request, client grpc.ServerStreamingServer[Response],
) error {
	guest, err := open(client.Context(), request)
	if err != nil {
		return err
	}
	return forward(guest.Recv, client.Send)
}

// forwardBidiStream passes messages both ways, until the guest ends its stream or the client's stream breaks.
func forwardBidiStream[Request, Response any](
	open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Request, Response], error),
	client grpc.BidiStreamingServer[Request, Response],
) error {
	ctx, cancel := context.WithCancel(client.Context())
	defer cancel()
	guest, err := open(ctx)
	if err != nil {
		return err
	}
	return forwardBothWays(client, guest, cancel)
}

// forwardBothWays is forwardBidiStream for a stream to the guest that is open already, and that cancel ends.
func forwardBothWays[Request, Response any](
	client grpc.BidiStreamingServer[Request, Response], guest grpc.BidiStreamingClient[Request, Response], cancel func(),
) error {
	go func() {
		switch err := forward(client.Recv, guest.Send); {
		case err == nil:
			_ = guest.CloseSend()
		case errors.Is(err, io.EOF): // the guest's stream has ended, and guest.Recv has its status
		default:
			cancel()
		}
	}()
	return forward(guest.Recv, client.Send)
}

// forward sends each message that it receives. It returns nil when receive has no more.
func forward[Message any](receive func() (*Message, error), send func(*Message) error) error {
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(message); err != nil {
			return err
		}
	}
}
