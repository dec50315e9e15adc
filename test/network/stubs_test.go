//go:build linux

package network

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// checkStubs makes calls with nothing but gRPC and the generated code. No client here acknowledges output.
func checkStubs(t *testing.T, s *server, key string) {
	trust, err := credentials.NewClientTLSFromFile(s.caFile, "")
	rig.Must(t, err)
	conn, err := grpc.NewClient(strings.TrimPrefix(s.url, "https://"), grpc.WithTransportCredentials(trust), grpc.WithNoProxy())
	rig.Must(t, err)
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(rig.Context(t), "authorization", "Bearer "+key, "waxvm-session", "dev")

	start := func(token, script string, stdin bool) pb.CallService_RunClient {
		stream, err := pb.NewCallServiceClient(conn).Run(ctx)
		rig.Must(t, err)
		command := &pb.Command{Args: [][]byte{[]byte("sh"), []byte("-c"), []byte(script)}, Stdin: stdin}
		rig.Must(t, stream.Send(&pb.RunRequest{Request: &pb.RunRequest_Start{Start: &pb.Start{Token: []byte(token), Command: command}}}))
		return stream
	}
	wantOutput := func(what string, stream pb.CallService_RunClient, want []byte) {
		var output []byte
		var last *pb.RunResponse
		for {
			response, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				break
			}
			rig.Must(t, err)
			output, last = append(output, response.GetOutput().GetData()...), response
		}
		if !bytes.Equal(output, want) || last.GetResult().GetOutcome() != pb.Outcome_OUTCOME_EXITED {
			t.Errorf("%s got %d bytes and then %v, want %d bytes and an exit", what, len(output), last, len(want))
		}
	}

	large := make([]byte, 6<<20) // more than the guest holds unacknowledged
	wantOutput("a client with a token, whose side stays open", start("sixteen bytes ok", "head -c 6M /dev/zero", false), large)

	closed := start("", "sleep 0.2; echo alive", false)
	rig.Must(t, closed.CloseSend())
	wantOutput("a simple client that closes at once", closed, []byte("alive\n"))

	cat := start("", "cat", true)
	go func() {
		for range 2 {
			_ = cat.Send(&pb.RunRequest{Request: &pb.RunRequest_Input{Input: &pb.Input{Data: large[:len(large)/2]}}}) // Recv reports the error
		}
		_ = cat.CloseSend()
	}()
	wantOutput("a simple client with input", cat, large)
}
