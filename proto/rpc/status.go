// Package rpc has the code that both ends of waxvm's gRPC API need: it converts errors to and from
// gRPC statuses, converts times and texts, validates requests, and frames the messages of a bypass.
package rpc

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// codeOf has the nearest gRPC code for each kind, for clients that don't read a status's details.
var codeOf = map[errkind.Kind]codes.Code{
	errkind.Invalid:         codes.InvalidArgument,
	errkind.NotFound:        codes.NotFound,
	errkind.Exists:          codes.AlreadyExists,
	errkind.Permission:      codes.PermissionDenied,
	errkind.IDConflict:      codes.AlreadyExists,
	errkind.Interrupted:     codes.Aborted,
	errkind.Exhausted:       codes.ResourceExhausted,
	errkind.Damaged:         codes.DataLoss,
	errkind.NewerFormat:     codes.FailedPrecondition,
	errkind.Locked:          codes.FailedPrecondition,
	errkind.Closed:          codes.FailedPrecondition,
	errkind.NoCapacity:      codes.ResourceExhausted,
	errkind.LowDisk:         codes.ResourceExhausted,
	errkind.Draining:        codes.Unavailable,
	errkind.Unauthenticated: codes.Unauthenticated,
	errkind.Unreachable:     codes.Unavailable,
}

// ToStatus converts a handler's error to what a server sends. A gRPC status or a context's error stays
// as it is. Every other error gets a kind, so that no client mistakes it for a lost connection and retries.
func ToStatus(err error) error {
	kind, hasKind := errkind.Of(err)
	_, isStatus := status.FromError(err)
	if !hasKind && (isStatus || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		return err
	}
	code, ok := codeOf[kind]
	if !ok {
		code = codes.Unknown
	}
	details := []protoadapt.MessageV1{&pb.Error{Kind: pb.ErrorKind(kind)}}
	if errno, unknownUser := errkind.Errno(err), errkind.IsUnknownUser(err); errno != 0 || unknownUser {
		details = append(details, &pb.FileError{Errno: errno, UnknownUser: unknownUser})
	}
	detailed, err := status.New(code, strings.ToValidUTF8(err.Error(), "\uFFFD")).WithDetails(details...)
	if err != nil {
		return err
	}
	return detailed.Err()
}

// fromStatus undoes ToStatus. An error that has no kind, such as a lost connection or io.EOF, stays as it is.
func fromStatus(err error) error {
	received, isStatus := status.FromError(err)
	if err == nil || !isStatus {
		return err
	}
	decoded, hasKind := &errkind.Error{Message: received.Message()}, false
	for _, detail := range received.Details() {
		switch detail := detail.(type) {
		case *pb.Error:
			decoded.Kind, hasKind = errkind.Kind(detail.GetKind()), true
		case *pb.FileError:
			decoded.Errno, decoded.UnknownUser = detail.GetErrno(), detail.GetUnknownUser()
		}
	}
	if !hasKind {
		return err
	}
	return decoded
}

// ServerOptions make a server apply ToStatus to the error of every RPC.
func ServerOptions() []grpc.ServerOption {
	unary := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		response, err := handle(ctx, request)
		return response, ToStatus(err)
	}
	stream := func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		return ToStatus(handle(service, stream))
	}
	return []grpc.ServerOption{grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(stream)}
}

// DialOptions make a client undo ToStatus on the error of every RPC.
func DialOptions() []grpc.DialOption {
	unary := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		return fromStatus(invoke(ctx, method, request, reply, conn, options...))
	}
	stream := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		if err != nil {
			return nil, err
		}
		return decodingStream{stream}, nil
	}
	return []grpc.DialOption{grpc.WithUnaryInterceptor(unary), grpc.WithStreamInterceptor(stream)}
}

type decodingStream struct{ grpc.ClientStream }

func (s decodingStream) RecvMsg(message any) error {
	return fromStatus(s.ClientStream.RecvMsg(message))
}
