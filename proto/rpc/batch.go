package rpc

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// ServerCodec is gRPC's protobuf codec, except that it stops decoding a batch at the first step over
// [protocol.MaxBatchSteps]. The handler must refuse such a batch. An empty step takes two bytes to send,
// and over a hundred once it is decoded.
var ServerCodec encoding.CodecV2 = serverCodec{encoding.GetCodecV2(grpcproto.Name)}

type serverCodec struct{ encoding.CodecV2 }

func (c serverCodec) Unmarshal(encoded mem.BufferSlice, value any) error {
	switch value.(type) {
	case *pb.ReadBatchRequest, *pb.WriteBatchRequest:
		batch, buffer := value.(proto.Message), encoded.MaterializeToBuffer(mem.DefaultBufferPool())
		defer buffer.Free()
		steps := batch.ProtoReflect().Descriptor().Fields().ByName("steps").Number()
		return proto.Unmarshal(cutAfter(buffer.ReadOnlyData(), steps, protocol.MaxBatchSteps+1), batch)
	}
	return c.CodecV2.Unmarshal(encoded, value)
}

// cutAfter returns the start of an encoded message, up to the end of that many elements of a repeated field of messages.
func cutAfter(encoded []byte, field protowire.Number, count int) []byte {
	end := 0
	for count > 0 {
		number, kind, size := protowire.ConsumeField(encoded[end:])
		if size < 0 { // the message has ended, or has a fault that the decoder will report
			return encoded
		}
		end += size
		if number == field && kind == protowire.BytesType {
			count--
		}
	}
	return encoded[:end]
}
