package callstream

import (
	"context"
	"crypto/rand"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// SendInput adds data to the input of the call with an ID, in as many parts as it takes. It does not attach to the call.
func SendInput(ctx context.Context, to route.Route, id string, data []byte) error {
	requestID := rand.Text()
	for offset := 0; ; offset += protocol.MaxChunk {
		end := min(offset+protocol.MaxChunk, len(data))
		part := &pb.SendInputRequest{Id: []byte(id), RequestId: requestID, Offset: int64(offset), Data: data[offset:end], More: end < len(data)}
		_, err := retry.Do(ctx, pb.NewCallServiceClient(to).SendInput, part)
		if err != nil && len(data) > protocol.MaxChunk {
			giveUp(ctx, to, id, requestID)
		}
		if err != nil || !part.GetMore() {
			return err
		}
	}
}

// giveUp tells the guest that no more parts of a send will come, so that other writers need not wait for them.
// If that fails, the guest stops waiting after a while.
func giveUp(ctx context.Context, to route.Route, id, requestID string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	to.NoResume = true
	_, _ = pb.NewCallServiceClient(to).SendInput(ctx, &pb.SendInputRequest{Id: []byte(id), RequestId: requestID})
}
