package host

import (
	"bytes"
	"testing"
	"testing/synctest"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestJoinedInputStaysInWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const earlier = pb.Window / 2
		o, sent := newOutbox(), new(cursor)
		o.startInput(t.Context(), bytes.NewReader(make([]byte, 4*pb.Window)), earlier, nil)
		for _, taken := range []int64{0, earlier, pb.Window} {
			o.inputTaken(taken)
			synctest.Wait()
			for more := true; more; {
				more = o.next(sent) != nil
			}
			if want := taken + pb.Window; sent.input != want {
				t.Errorf("with %d bytes taken, input was sent up to %d, want %d", taken, sent.input, want)
			}
		}
	})
}
