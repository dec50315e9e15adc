//go:build linux

package machine

import (
	"io"
	"testing"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An endedStream is that of a host that ends the freeze at once.
type endedStream struct {
	pb.MachineService_FreezeDiskServer
}

func (endedStream) Send(*pb.FreezeDiskResponse) error    { return nil }
func (endedStream) Recv() (*pb.FreezeDiskRequest, error) { return nil, io.EOF }

func TestClockTicksBeforeAThaw(t *testing.T) {
	for range 10 { // the clock can tick by chance during one freeze
		frozenAt, ticked := fileTime(), false
		if err := holdFreeze(endedStream{}, func() { ticked = fileTime() != frozenAt }); err != nil || !ticked {
			t.Fatalf("the disk was not thawed after a tick (%v)", err)
		}
	}
}
