package rpc

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func FuzzBatch(f *testing.F) {
	step, _ := proto.Marshal(&pb.ReadBatchRequest{User: []byte("u"), Steps: []*pb.BatchStep{{}}})
	const stepsAsANumber = "\x18\x00" // the decoder takes this for an unknown field
	for _, count := range []int{0, protocol.MaxBatchSteps, protocol.MaxBatchSteps + 1, 4 * protocol.MaxBatchSteps} {
		f.Add(bytes.Repeat(step, count))
		f.Add(bytes.Repeat(append([]byte(stepsAsANumber), step...), count))
	}
	f.Add(step[:len(step)-1])
	type batch interface {
		proto.Message
		GetSteps() []*pb.BatchStep
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		for _, got := range []batch{new(pb.ReadBatchRequest), new(pb.WriteBatchRequest)} {
			want := proto.CloneOf(got)
			wantErr := proto.Unmarshal(encoded, want)
			err := ServerCodec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, got)
			if len(want.GetSteps()) > protocol.MaxBatchSteps {
				if len(got.GetSteps()) != protocol.MaxBatchSteps+1 {
					t.Errorf("decoded %d of %d steps, want one over the limit", len(got.GetSteps()), len(want.GetSteps()))
				}
			} else if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
				t.Errorf("got %v (%v), want %v (%v)", got, err, want, wantErr)
			}
		}
	})
}
