//go:build linux

package test

import (
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// fromTheFuture gives a message a field that no release knows.
func fromTheFuture[M proto.Message](message M) M {
	message.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 1000, protowire.BytesType), "new"))
	return message
}

// TestProtocol holds a guest to the protos, where the library sends nothing that would.
func TestProtocol(t *testing.T) {
	s := sharedSession(t)
	conn := dialGRPC(t, filepath.Join(scratch, "daemon.sock"))
	ctx := metadata.AppendToOutgoingContext(testContext(t), protocol.SessionHeader, s.Name())

	t.Run("a newer client", func(t *testing.T) {
		err := conn.Invoke(ctx, "/waxvm.v1.CallService/Future", &pb.ListCallsRequest{}, &pb.ListCallsResponse{})
		if status.Code(err) != codes.Unimplemented {
			t.Errorf("an unknown RPC gave %v", err)
		}
		stream, err := pb.NewCallServiceClient(conn).Run(ctx)
		must(t, err)
		defer stream.CloseSend()
		command := fromTheFuture(&pb.Command{Args: [][]byte{[]byte("cat")}, Stdin: true})
		for _, request := range []*pb.RunRequest{
			{Request: &pb.RunRequest_Start{Start: &pb.Start{Token: []byte("a client's token"), Command: command}}},
			fromTheFuture(&pb.RunRequest{}),
			{Request: &pb.RunRequest_Input{Input: &pb.Input{Data: []byte("hello"), Eof: true}}},
		} {
			must(t, stream.Send(request))
		}
		var response *pb.RunResponse
		for response.GetResult() == nil {
			response, err = stream.Recv()
			must(t, err)
		}
		if result := response.GetResult(); result.GetOutcome() != pb.Outcome_OUTCOME_EXITED || result.GetStdoutBytes() != 5 {
			t.Errorf("a call with unknown fields gave %v", result)
		}
	})

	t.Run("a quiet call's follower is answered", func(t *testing.T) {
		quiet := s.Command(testContext(t), "sleep", "1000")
		quiet.ID = t.Name()
		must(t, quiet.Start())
		defer killCall(t, quiet)
		stream, err := pb.NewCallServiceClient(conn).Follow(ctx, &pb.FollowRequest{Id: []byte(quiet.ID)})
		must(t, err)
		response, err := stream.Recv()
		if must(t, err); response.GetResponse() != nil || response.GetSerial() == 0 {
			t.Errorf("got %v, want a serial alone", response)
		}
	})

	t.Run("data beside the target of a write", func(t *testing.T) {
		path := filesIn(t, s, "echo old >a") + "/a"
		stream, err := pb.NewFileServiceClient(conn).Write(ctx)
		must(t, err)
		must(t, stream.Send(&pb.WriteRequest{Target: &pb.WriteTarget{File: &pb.FileRef{Path: []byte(path)}}, Data: []byte("new")}))
		_ = stream.Send(&pb.WriteRequest{Commit: true}) // it may have been refused by now
		for err == nil {
			_, err = stream.Recv()
		}
		if !errkind.Invalid.Matches(err) {
			t.Errorf("got %v, want a refusal", err)
		}
		fileHolds(t, s, path, "old\n")
	})

	t.Run("every failure has a kind", func(t *testing.T) {
		stream, err := pb.NewPortServiceClient(conn).Dial(ctx)
		must(t, err)
		target := &pb.DialTarget{Addresses: []string{"[::2]:80"}} // to which the guest has no route
		must(t, stream.Send(&pb.DialRequest{Request: &pb.DialRequest_Target{Target: target}}))
		_, err = stream.Recv()
		if _, ok := errkind.Of(err); !ok {
			t.Errorf("%v has none, as if it had come from gRPC", err)
		}
	})
}
