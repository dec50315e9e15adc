// Package bulk sends and receives large byte fields over gRPC, without copying, clearing or allocating
// them. In a guest with one CPU, each pass over the data takes time from the tenant.
package bulk

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/waxvm/waxvm/proto/rpc"
)

// Pool is a pool of buffers that, unlike gRPC's own, does not clear them.
var Pool mem.BufferPool = new(pool)

// pool has one sync.Pool for each power of two.
type pool [bits.UintSize]sync.Pool

func (p *pool) Get(length int) *[]byte {
	order := bits.Len(uint(max(length, 1) - 1))
	buffer, ok := p[order].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, 1<<order))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

func (p *pool) Put(buffer *[]byte) {
	if size := uint(cap(*buffer)); bits.OnesCount(size) == 1 {
		p[bits.Len(size-1)].Put(buffer)
	}
}

// A Message is a protobuf message to send, with one bytes field held separately in Data. Sending it frees
// Data.
type Message struct {
	Rest protoreflect.ProtoMessage
	Path []protowire.Number // the numbers of the fields that lead to Data
	Data mem.Buffer
}

// Codec is [rpc.ServerCodec], extended to send a *Message and to receive an *Incoming.
var Codec encoding.CodecV2 = codec{rpc.ServerCodec}

type codec struct{ encoding.CodecV2 }

// Marshal encodes Rest, and then a second message that holds only Data. A protobuf decoder merges the two.
func (c codec) Marshal(value any) (mem.BufferSlice, error) {
	m, ok := value.(*Message)
	if !ok {
		return c.CodecV2.Marshal(value)
	}
	rest, err := c.CodecV2.Marshal(m.Rest)
	if err != nil {
		m.Data.Free()
		return nil, err
	}
	return append(rest, mem.SliceBuffer(prefix(m.Path, m.Data.Len())), m.Data), nil
}

// prefix returns the tags and lengths that precede a nested field of the given size.
func prefix(path []protowire.Number, size int) []byte {
	if len(path) == 0 {
		return nil
	}
	inner := prefix(path[1:], size)
	outer := protowire.AppendVarint(protowire.AppendTag(nil, path[0], protowire.BytesType), uint64(len(inner)+size))
	return append(outer, inner...)
}
