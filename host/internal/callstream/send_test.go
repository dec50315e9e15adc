package callstream

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestSendInputRepeatsAPartAndGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, done := newFakeServer(t), make(chan error)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() { done <- SendInput(ctx, server.route(), "id", make([]byte, protocol.MaxChunk+1)) }()
		accept := func() (*fakeRPC, *pb.SendInputRequest) {
			r := server.accept(pb.CallService_SendInput_FullMethodName)
			return r, (<-r.requests).(*pb.SendInputRequest)
		}

		r, first := accept()
		r.end(errLost)
		r, again := accept()
		if !proto.Equal(first, again) || !first.GetMore() || len(first.GetData()) != protocol.MaxChunk {
			t.Error("the first part is not a full part, or changed when it was repeated")
		}
		r.responses <- &pb.SendInputResponse{}
		want := &pb.SendInputRequest{Id: []byte("id"), RequestId: first.GetRequestId(), Offset: protocol.MaxChunk, Data: []byte{0}}
		if _, last := accept(); !proto.Equal(last, want) {
			t.Errorf("the last part is %v, want %v", last, want)
		}

		cancel()
		want.Offset, want.Data = 0, nil
		if _, got := accept(); !proto.Equal(got, want) { // left unanswered
			t.Errorf("after the cancellation, got %v, want %v", got, want)
		}
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
	})
}
