//go:build linux

package calls

import (
	"io"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// withUnknownField gives a message a field that no release knows.
func withUnknownField[M proto.Message](message M) M {
	message.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 1000, protowire.BytesType), "new"))
	return message
}

// TestProtocol checks the parts of the protos that the library never exercises.
func TestProtocol(t *testing.T) {
	s := rig.SharedSession(t)
	conn := rig.DialGRPC(t, rig.SharedSocket(t))
	ctx := metadata.AppendToOutgoingContext(rig.Context(t), protocol.SessionHeader, s.Name())

	t.Run("a newer client", func(t *testing.T) {
		err := conn.Invoke(ctx, "/waxvm.v1.CallService/Future", &pb.ListCallsRequest{}, &pb.ListCallsResponse{})
		if status.Code(err) != codes.Unimplemented {
			t.Errorf("an unknown RPC gave %v", err)
		}
		stream, err := pb.NewCallServiceClient(conn).Run(ctx)
		rig.Must(t, err)
		defer stream.CloseSend()
		command := withUnknownField(&pb.Command{Args: [][]byte{[]byte("cat")}, Stdin: true})
		for _, request := range []*pb.RunRequest{
			{Request: &pb.RunRequest_Start{Start: &pb.Start{Token: []byte("a client's token"), Command: command}}},
			withUnknownField(&pb.RunRequest{}),
			{Request: &pb.RunRequest_Input{Input: &pb.Input{Data: []byte("hello"), Eof: true}}},
		} {
			rig.Must(t, stream.Send(request))
		}
		var response *pb.RunResponse
		for response.GetResult() == nil {
			response, err = stream.Recv()
			rig.Must(t, err)
		}
		if result := response.GetResult(); result.GetOutcome() != pb.Outcome_OUTCOME_EXITED || result.GetStdoutBytes() != 5 {
			t.Errorf("a call with unknown fields gave %v", result)
		}
	})

	t.Run("a quiet call's follower is answered", func(t *testing.T) {
		quiet := s.Command(rig.Context(t), "sleep", "1000")
		quiet.ID = t.Name()
		rig.Must(t, quiet.Start())
		defer rig.KillCall(t, quiet)
		stream, err := pb.NewCallServiceClient(conn).Follow(ctx, &pb.FollowRequest{Id: []byte(quiet.ID)})
		rig.Must(t, err)
		response, err := stream.Recv()
		rig.Must(t, err)
		if response.GetResponse() != nil || response.GetSerial() == 0 {
			t.Errorf("got %v, want a serial alone", response)
		}
	})

	t.Run("a repeated signal is sent once", func(t *testing.T) {
		counter := rig.ScriptWithID(t, s, `trap "echo got" USR1; trap "exit 0" USR2; echo ready; while :; do sleep 0.05; done`)
		output := rig.StartReading(t, counter)
		send := func(signal syscall.Signal, requestID string) {
			request := &pb.SignalRequest{Id: []byte(counter.ID), Signal: int32(signal), RequestId: requestID}
			rig.Must(t, rig.ErrOf(pb.NewCallServiceClient(conn).Signal(ctx, request)))
		}
		rig.WantNext(t, output, "ready\n")
		send(syscall.SIGUSR1, "first")
		rig.WantNext(t, output, "got\n")
		send(syscall.SIGUSR1, "first")
		send(syscall.SIGUSR2, "second")
		if rest, _ := io.ReadAll(output); len(rest) > 0 || counter.Wait() != nil {
			t.Errorf("the call went on to print %q, and ended with %v", rest, counter.Result)
		}
	})

	t.Run("data beside the target of a write", func(t *testing.T) {
		path := rig.GuestDirWith(t, s, "echo old >a") + "/a"
		stream, err := pb.NewFileServiceClient(conn).Write(ctx)
		rig.Must(t, err)
		rig.Must(t, stream.Send(&pb.WriteRequest{Target: &pb.WriteTarget{File: &pb.FileRef{Path: []byte(path)}}, Data: []byte("new")}))
		_ = stream.Send(&pb.WriteRequest{Commit: true}) // the write may have been refused by now
		for err == nil {
			_, err = stream.Recv()
		}
		if !errkind.Invalid.Matches(err) {
			t.Errorf("got %v, want a refusal", err)
		}
		rig.WantGuestFile(t, s, path, "old\n")
	})

	t.Run("every failure has a kind", func(t *testing.T) {
		stream, err := pb.NewPortServiceClient(conn).Dial(ctx)
		rig.Must(t, err)
		target := &pb.DialTarget{Addresses: []string{"[::2]:80"}} // the guest has no route to this address
		rig.Must(t, stream.Send(&pb.DialRequest{Request: &pb.DialRequest_Target{Target: target}}))
		_, err = stream.Recv()
		if _, ok := errkind.Of(err); !ok {
			t.Errorf("%v has none, as if it had come from gRPC", err)
		}
	})
}
