package callstream

import (
	"bytes"
	"testing"
	"testing/synctest"

	"github.com/waxvm/waxvm/proto/protocol"
)

func TestJoinedInputStaysInWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const earlier = protocol.Window / 2
		o, sent := newOutbox(), new(cursor)
		o.startInput(t.Context(), bytes.NewReader(make([]byte, 4*protocol.Window)), earlier, nil)
		for _, taken := range []int64{0, earlier, protocol.Window} {
			o.setInputTaken(taken)
			synctest.Wait()
			for more := true; more; {
				more = o.next(sent) != nil
			}
			if want := taken + protocol.Window; sent.input != want {
				t.Errorf("with %d bytes taken, input was sent up to %d, want %d", taken, sent.input, want)
			}
		}
	})
}
