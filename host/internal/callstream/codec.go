package callstream

import (
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// buffers hold large pieces of output. Without them, a fast call keeps the garbage collector running all the time.
var buffers = sync.Pool{New: func() any { return new([protocol.MaxBulk]byte) }}

// recycle lets later output use the memory of data, which nothing may refer to any more.
func recycle(data []byte) {
	if cap(data) == protocol.MaxBulk {
		buffers.Put((*[protocol.MaxBulk]byte)(data[:protocol.MaxBulk]))
	}
}

// withBuffers is the option with which a Run stream receives large output into buffers.
var withBuffers = grpc.ForceCodecV2(outputCodec{encoding.GetCodecV2(grpcproto.Name)})

// headSize is enough for all of an Output but its data.
const headSize = 32

type outputCodec struct{ encoding.CodecV2 }

func (c outputCodec) Unmarshal(encoded mem.BufferSlice, value any) error {
	size := encoded.Len()
	if size < protocol.MaxBulk/2 {
		return c.CodecV2.Unmarshal(encoded, value)
	}
	var head [headSize]byte
	encoded.CopyTo(head[:])
	output, start := parseHead(head[:], size)
	if output == nil || size-start > protocol.MaxBulk {
		return c.CodecV2.Unmarshal(encoded, value)
	}
	output.Data = buffers.Get().(*[protocol.MaxBulk]byte)[:size-start]
	r := encoded.Reader()
	defer r.Close()
	_, _ = r.Discard(start) // these can't fail, since the sizes have been checked
	_, _ = io.ReadFull(r, output.Data)
	*value.(*pb.RunResponse) = pb.RunResponse{Response: &pb.RunResponse_Output{Output: output}}
	return nil
}

// parseHead parses the first bytes of a RunResponse of that size. If the response is only an Output that ends with its
// data, parseHead returns the Output's other fields, and where the data starts. Otherwise it returns nil.
func parseHead(head []byte, size int) (_ *pb.Output, start int) {
	outputField := (*pb.RunResponse)(nil).ProtoReflect().Descriptor().Fields().ByName("output")
	dataField := outputField.Message().Fields().ByName("data")
	// enter returns where the value of the field at start begins, if the field has that number and runs to the end.
	enter := func(start int, field protowire.Number) (int, bool) {
		number, kind, tagSize := protowire.ConsumeTag(head[start:])
		if tagSize < 0 || number != field || kind != protowire.BytesType {
			return 0, false
		}
		length, lengthSize := protowire.ConsumeVarint(head[start+tagSize:])
		start += tagSize + lengthSize
		return start, lengthSize > 0 && length == uint64(size-start)
	}
	first, ok := enter(0, outputField.Number())
	for next := first; ok; {
		if start, isData := enter(next, dataField.Number()); isData {
			output := new(pb.Output)
			if proto.Unmarshal(head[first:next], output) != nil {
				break
			}
			return output, start
		}
		_, _, fieldSize := protowire.ConsumeField(head[next:])
		next, ok = next+fieldSize, fieldSize > 0
	}
	return nil, 0
}
