package callstream

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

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

func TestLargeOutputIsAcknowledgedInPairsOrSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, sent := newOutbox(), new(cursor)
		wantAck := func(want int64) {
			t.Helper()
			synctest.Wait()
			if got := o.next(sent).GetConsumed(); got != want {
				t.Fatalf("acknowledged %d, want %d", got, want)
			}
		}
		o.acknowledge(protocol.MaxBulk)
		wantAck(0)
		o.acknowledge(2 * protocol.MaxBulk)
		wantAck(2 * protocol.MaxBulk)
		o.acknowledge(3 * protocol.MaxBulk) // the guest may send no more until it hears of this
		time.Sleep(ackDelay)
		wantAck(3 * protocol.MaxBulk)
	})
}
