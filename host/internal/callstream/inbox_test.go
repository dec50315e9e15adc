package callstream

import (
	"reflect"
	"testing"
	"testing/synctest"

	"github.com/waxvm/waxvm/proto/protocol"
)

func TestInboxDeliversOnceWhatTwoStreamsBring(t *testing.T) {
	var got []Output
	release := make(chan struct{})
	in := newInbox(func(output Output) {
		<-release
		got = append(got, output)
	})
	in.received = 10
	in.put(Output{Offset: 10, Data: []byte("ab")})
	in.put(Output{Offset: 12, Data: []byte("c")})
	if offset := in.resumeOffset(); offset != 10 {
		t.Errorf("a new stream would start at %d, want 10", offset)
	}
	in.put(Output{Offset: 10, Data: []byte("a")})
	in.put(Output{Offset: 11, Data: []byte("bcd"), Stderr: true})
	in.put(Output{Offset: 10, Lost: 9})
	close(release)
	in.flush()
	want := []Output{
		{Offset: 10, Data: []byte("ab")},
		{Offset: 12, Data: []byte("c")},
		{Offset: 13, Data: []byte("d"), Stderr: true},
		{Offset: 14, Lost: 5},
	}
	if !reflect.DeepEqual(got, want) || in.resumeOffset() != 19 {
		t.Errorf("delivered %v up to %d, want %v up to 19", got, in.resumeOffset(), want)
	}
}

func TestInboxHoldsBackAGuestThatSendsTooMuch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		in := newInbox(func(Output) { <-release })
		go func() {
			for offset := int64(0); offset < 2*maxInbox; offset += protocol.MaxBulk {
				in.put(Output{Offset: offset, Data: make([]byte, protocol.MaxBulk)})
			}
		}()
		synctest.Wait()
		if in.received != maxInbox {
			t.Errorf("it holds %d bytes, want %d", in.received, maxInbox)
		}
	})
}

func TestInboxJoinsSmallPieces(t *testing.T) {
	const count = maxInbox / 100          // too many pieces to queue separately
	synctest.Test(t, func(t *testing.T) { // synctest fails the test if put blocks
		release := make(chan struct{})
		var size, pieces int
		in := newInbox(func(output Output) {
			<-release
			size += len(output.Data)
			pieces++
		})
		for offset := range int64(count) {
			in.put(Output{Offset: offset, Data: []byte("x")})
		}
		close(release)
		in.flush()
		if size != count || pieces > count/1000 {
			t.Errorf("it delivered %d bytes of %d, in %d pieces", size, count, pieces)
		}
	})
}
