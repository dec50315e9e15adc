//go:build linux

package server

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/cond"
)

// gRPC ends an RPC once its responses are queued, even if the client never reads them. Such a client could fill
// the host's memory while it has no request open. So an RPC from the network lasts until its responses have been written.
// gRPC shows that moment only by giving a response's buffer back to the pool that it came from.

// A backlog counts the responses of one RPC that are queued. It is the pool of their buffers.
type backlog struct{ queued cond.Counter }

// Get implements [mem.BufferPool].
func (b *backlog) Get(size int) *[]byte {
	b.queued.Add(+1)
	const leastPooled = 2 << 10 // gRPC never gives a tiny buffer back
	return mem.DefaultBufferPool().Get(max(size, leastPooled))
}

// Put implements [mem.BufferPool].
func (b *backlog) Put(buffer *[]byte) {
	mem.DefaultBufferPool().Put(buffer)
	b.queued.Add(-1)
}

// A countedResponse is a message that counts in a backlog until it has been written.
type countedResponse struct {
	message proto.Message
	backlog *backlog
}

// A countingCodec extends a codec to encode a countedResponse.
type countingCodec struct{ encoding.CodecV2 }

func (c countingCodec) Marshal(value any) (mem.BufferSlice, error) {
	response, ok := value.(countedResponse)
	if !ok {
		return c.CodecV2.Marshal(value)
	}
	buffer := response.backlog.Get(proto.Size(response.message))
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buffer)[:0], response.message)
	if err != nil {
		response.backlog.Put(buffer)
		return nil, err
	}
	*buffer = encoded
	return mem.BufferSlice{mem.NewBuffer(buffer, response.backlog)}, nil
}
