package host

import (
	"reflect"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestInboxDeliversOnceWhatTwoStreamsBring(t *testing.T) {
	var got []Event
	release := make(chan struct{})
	in := newInbox(10, func(output *pb.Output) {
		<-release
		got = append(got, eventOf(output))
	})
	in.put(&pb.Output{Offset: 10, Data: []byte("ab")})
	in.put(&pb.Output{Offset: 12, Data: []byte("c")})
	if offset := in.undelivered(); offset != 10 {
		t.Errorf("a new stream would start at %d, want 10", offset)
	}
	in.put(&pb.Output{Offset: 10, Data: []byte("a")})
	in.put(&pb.Output{Offset: 11, Data: []byte("bcd"), Stderr: true})
	in.put(&pb.Output{Offset: 10, Lost: 9})
	close(release)
	in.flush()
	want := []Event{
		{Offset: 10, Data: []byte("ab")},
		{Offset: 12, Data: []byte("c")},
		{Offset: 13, Data: []byte("d"), Stderr: true},
		{Offset: 14, Lost: 5},
	}
	if !reflect.DeepEqual(got, want) || in.undelivered() != 19 {
		t.Errorf("delivered %v up to %d, want %v up to 19", got, in.undelivered(), want)
	}
}

func TestInboxHoldsBackAGuestThatSendsTooMuch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		in := newInbox(0, func(*pb.Output) { <-release })
		go func() {
			for offset := int64(0); offset < 2*maxInbox; offset += pb.MaxBulk {
				in.put(&pb.Output{Offset: offset, Data: make([]byte, pb.MaxBulk)})
			}
		}()
		synctest.Wait()
		if in.received != maxInbox {
			t.Errorf("it holds %d bytes, want %d", in.received, maxInbox)
		}
	})
}

func TestInboxKeepsLittleBesidesTheData(t *testing.T) {
	const count = maxInbox / 100 // more than fit one by one
	padding := protowire.AppendBytes(protowire.AppendTag(nil, 1000, protowire.BytesType), make([]byte, 1<<20))
	synctest.Test(t, func(t *testing.T) { // which fails if put blocks
		release := make(chan struct{})
		var size int
		in := newInbox(0, func(output *pb.Output) {
			<-release
			size += proto.Size(output)
		})
		for offset := range int64(count) {
			output := &pb.Output{Offset: offset, Data: []byte("x")}
			output.ProtoReflect().SetUnknown(padding)
			in.put(output)
		}
		close(release)
		in.flush()
		if size < count || size > count+count/100 {
			t.Errorf("it kept %d bytes for %d of output", size, count)
		}
	})
}
