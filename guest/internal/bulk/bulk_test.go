package bulk

import (
	"bytes"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestMessageReadsAsTheWholeOne(t *testing.T) {
	for _, size := range []int{1, 127, 128, 1025, 16383, 16384, protocol.MaxChunk} {
		output := &pb.Output{Offset: 7, Stderr: true}
		whole, data := &pb.RunResponse{Response: &pb.RunResponse_Output{Output: output}}, bytes.Repeat([]byte{byte(size)}, size)
		encoded, err := Codec.Marshal(&Message{Rest: whole, Path: []protowire.Number{2, 3}, Data: mem.Copy(data, Pool)})
		if err != nil {
			t.Fatal(err)
		}
		var got pb.RunResponse
		output.Data = data
		if err := Codec.Unmarshal(encoded, &got); err != nil || !proto.Equal(&got, whole) {
			t.Errorf("with %d bytes, decoded offset %d and %d bytes: %v", size, got.GetOutput().GetOffset(), len(got.GetOutput().GetData()), err)
		}
		encoded.Free()
	}
}

func FuzzIncomingReadsAsTheWholeOne(f *testing.F) {
	for _, seed := range []*pb.WriteRequest{
		{}, {Commit: true}, {Data: bytes.Repeat([]byte("abc"), 2000), Commit: true}, {Target: &pb.WriteTarget{Mode: 1}, Data: []byte("late")},
	} {
		encoded, _ := proto.Marshal(seed)
		f.Add(encoded, uint16(0))
		f.Add(encoded, uint16(1500))
		f.Add(encoded[:len(encoded)/2], uint16(1500))
	}
	f.Fuzz(func(t *testing.T, encoded []byte, frameSize uint16) {
		var frames mem.BufferSlice
		for frame := range slices.Chunk(encoded, int(frameSize)+1) {
			frames = append(frames, mem.Copy(frame, Pool))
		}
		var got, want pb.WriteRequest
		m := &Incoming{Rest: &got, Field: 2}
		err, wantErr := Codec.Unmarshal(frames, m), proto.Unmarshal(encoded, &want)
		frames.Free() // as gRPC does
		defer m.Free()
		if got.Data == nil {
			got.Data = slices.Concat(m.Data...)
		}
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(&got, &want) {
			t.Errorf("decoded %v (%v), want %v (%v)", &got, err, &want, wantErr)
		}
	})
}
