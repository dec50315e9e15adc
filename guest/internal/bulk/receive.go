package bulk

import (
	"encoding/binary"
	"io"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// An Incoming is a protobuf message to receive without a copy. If the bytes field numbered Field comes
// first in the encoding, Data points into the buffers in which it arrived. Otherwise that field is decoded
// into Rest, like all the others.
type Incoming struct {
	Rest  protoreflect.ProtoMessage
	Field protowire.Number
	Data  [][]byte // valid until Free

	buffers mem.BufferSlice
}

// Free releases the buffers that Data points into.
func (m *Incoming) Free() { m.buffers.Free() }

func (c codec) Unmarshal(encoded mem.BufferSlice, value any) error {
	m, ok := value.(*Incoming)
	if !ok {
		return c.CodecV2.Unmarshal(encoded, value)
	}
	r := encoded.Reader()
	defer r.Close()
	if tag, _ := binary.ReadUvarint(r); tag != protowire.EncodeTag(m.Field, protowire.BytesType) {
		return c.CodecV2.Unmarshal(encoded, m.Rest)
	}
	size, err := binary.ReadUvarint(r)
	if err != nil || size > uint64(r.Remaining()) {
		return io.ErrUnexpectedEOF
	}
	data, _ := r.Peek(int(size), nil) // these three calls can't fail, since the size has been checked
	_, _ = r.Discard(int(size))
	rest, _ := io.ReadAll(r)
	if err := c.CodecV2.Unmarshal(mem.BufferSlice{mem.SliceBuffer(rest)}, m.Rest); err != nil {
		return err
	}
	encoded.Ref()
	m.Data, m.buffers = data, encoded
	return nil
}
