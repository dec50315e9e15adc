package rpc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
)

// A frame is one message on a bypass (see bypass.proto). It starts with two sizes, each of four little-endian bytes.
// The message follows, without its data, and then the data. A frame with every bit of both sizes set ends the stream.
const (
	frameHeaderSize = 8
	endFrame        = math.MaxUint64
)

// WriteFrameHead sends a message whose data has been taken out. The caller must then write that data.
func WriteFrameHead(w io.Writer, message proto.Message, dataSize int) error {
	head, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, frameHeaderSize, 64), message)
	if err != nil {
		return err
	}
	binary.LittleEndian.PutUint32(head, uint32(len(head)-frameHeaderSize))
	binary.LittleEndian.PutUint32(head[4:], uint32(dataSize))
	_, err = w.Write(head)
	return err
}

// WriteEndFrame says that no message follows.
func WriteEndFrame(w io.Writer) error { return binary.Write(w, binary.LittleEndian, uint64(endFrame)) }

// ReadFrame receives a message, and returns its data in a slice that it gets from allocate. Together they can have
// [protocol.MaxRequest] bytes. The error is io.EOF only after an end frame.
func ReadFrame(r io.Reader, message proto.Message, allocate func(size int) []byte) (data []byte, err error) {
	var header [frameHeaderSize]byte
	if err := readFull(r, header[:]); err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint64(header[:]) == endFrame {
		return nil, io.EOF
	}
	messageSize, dataSize := binary.LittleEndian.Uint32(header[:]), binary.LittleEndian.Uint32(header[4:])
	if size := uint64(messageSize) + uint64(dataSize); size > protocol.MaxRequest {
		return nil, fmt.Errorf("a frame has %d bytes, and the limit is %d", size, protocol.MaxRequest)
	}
	encoded := make([]byte, messageSize)
	if err := readFull(r, encoded); err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(encoded, message); err != nil || dataSize == 0 {
		return nil, err
	}
	data = allocate(int(dataSize))
	return data, readFull(r, data)
}

// readFull is io.ReadFull for a connection that must not end.
func readFull(r io.Reader, p []byte) error {
	_, err := io.ReadFull(r, p)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
