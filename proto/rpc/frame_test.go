package rpc

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func frameOf(message proto.Message, data []byte) []byte {
	var frame bytes.Buffer
	_ = WriteFrameHead(&frame, message, len(data)) // a buffer takes everything
	return append(frame.Bytes(), data...)
}

func newSlice(size int) []byte { return make([]byte, size) }

func TestOnlyAnEndFrameEndsTheStream(t *testing.T) {
	stream := bytes.NewBuffer(frameOf(&pb.WriteRequest{Commit: true}, []byte("data")))
	_ = WriteEndFrame(stream) // a buffer takes everything
	for size := range stream.Len() + 1 {
		r := bytes.NewReader(stream.Bytes()[:size])
		var err error
		for err == nil {
			_, err = ReadFrame(r, new(pb.WriteRequest), newSlice)
		}
		if errors.Is(err, io.EOF) != (size == stream.Len()) {
			t.Errorf("%d of %d bytes ended with %v", size, stream.Len(), err)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(frameOf(&pb.WriteRequest{Commit: true}, []byte("data")))
	f.Add(frameOf(new(pb.WriteRequest), nil))
	f.Add([]byte{0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, frame []byte) {
		var message, again pb.WriteRequest
		data, err := ReadFrame(bytes.NewReader(frame), &message, func(size int) []byte {
			if size > protocol.MaxRequest {
				t.Fatalf("asked for %d bytes", size)
			}
			return newSlice(size)
		})
		if err != nil {
			return
		}
		sameData, err := ReadFrame(bytes.NewReader(frameOf(&message, data)), &again, newSlice)
		if err != nil || !bytes.Equal(sameData, data) || !proto.Equal(&again, &message) {
			t.Errorf("%v with %q came back as %v with %q, %v", &message, data, &again, sameData, err)
		}
	})
}
