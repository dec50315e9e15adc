package callstream

import (
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func responseWith(output *pb.Output) *pb.RunResponse {
	return &pb.RunResponse{Response: &pb.RunResponse_Output{Output: output}}
}

func TestUsualOutputNeedsNoDecoder(t *testing.T) {
	encoded, _ := proto.Marshal(responseWith(&pb.Output{Offset: 1 << 62, Stderr: true, Data: make([]byte, 1<<20)}))
	if output, start := parseHead(encoded[:headSize], len(encoded)); output.GetOffset() != 1<<62 || len(encoded)-start != 1<<20 {
		t.Errorf("got %v, with data from %d of %d", output, start, len(encoded))
	}
}

func FuzzParseHead(f *testing.F) {
	for _, seed := range []*pb.RunResponse{
		responseWith(&pb.Output{Offset: 300, Stderr: true, Data: []byte("data")}),
		responseWith(&pb.Output{Data: []byte("data"), Lost: 1}),
		{Response: &pb.RunResponse_InputTaken{InputTaken: 1}},
	} {
		encoded, _ := proto.Marshal(seed)
		f.Add(encoded)
		f.Add(append(encoded, encoded...))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		output, start := parseHead(encoded[:min(len(encoded), headSize)], len(encoded))
		if output == nil {
			return
		}
		output.Data = encoded[start:]
		var want pb.RunResponse
		if err := proto.Unmarshal(encoded, &want); err != nil || !proto.Equal(responseWith(output), &want) {
			t.Errorf("parsed %v, want %v (%v)", output, &want, err)
		}
	})
}
