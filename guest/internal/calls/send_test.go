//go:build linux

package calls

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// openCall returns a running call that its server can find. Nothing reads its input.
func openCall() *call {
	c := callWith(&pb.Command{Stdin: true, OpenStdin: true})
	c.started = true
	c.server.live = map[key]*call{c.key: c}
	return c
}

// sendPart sends a part in the background. It returns once the part has been answered or is waiting.
func (c *call) sendPart(ctx context.Context, part *pb.SendInputRequest) <-chan error {
	part.Id = []byte(c.key.id)
	answer := make(chan error, 1)
	go func() {
		_, err := c.server.SendInput(ctx, part)
		answer <- err
	}()
	synctest.Wait()
	return answer
}

func partOf(id string, offset int64, data string, more bool) *pb.SendInputRequest {
	return &pb.SendInputRequest{RequestId: id, Offset: offset, Data: []byte(data), More: more}
}

var errWaiting = errors.New("the request is still waiting")

func answerOf(answer <-chan error) error {
	synctest.Wait()
	select {
	case err := <-answer:
		return err
	default:
		return errWaiting
	}
}

func wantAnswer(t *testing.T, answer <-chan error, want error) {
	t.Helper()
	if err := answerOf(answer); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func wantRefusal(t *testing.T, answer <-chan error, want errkind.Kind) {
	t.Helper()
	if err := answerOf(answer); !want.Matches(err) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func (c *call) wantQueue(t *testing.T, want string) {
	t.Helper()
	if got := string(c.in.queue); got != want {
		t.Errorf("the process gets %.40q, want %q", got, want)
	}
}

func TestRepeatedPartsAreQueuedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openCall()
		parts := []*pb.SendInputRequest{partOf("a", 0, "one ", true), partOf("a", 4, "two", false), {RequestId: "b", Eof: true}}
		for _, part := range parts {
			wantAnswer(t, c.sendPart(t.Context(), part), nil)
			wantAnswer(t, c.sendPart(t.Context(), part), nil)
		}
		c.exited = true
		for _, part := range parts {
			wantAnswer(t, c.sendPart(t.Context(), part), nil)
		}
		wantRefusal(t, c.sendPart(t.Context(), partOf("c", 0, "new", false)), errkind.NotFound)
		c.wantQueue(t, "one two")
	})
}

func TestSendKeepsOtherWritersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openCall()
		wantAnswer(t, c.sendPart(t.Context(), partOf("a", 0, "one ", true)), nil)
		other := c.sendPart(t.Context(), partOf("b", 0, "three", false))
		wantAnswer(t, other, errWaiting)
		if err := c.offer(c.cursorFor(&pb.Start{}), "attached", false); !errkind.Locked.Matches(err) {
			t.Errorf("an attached client got %v", err)
		}
		wantAnswer(t, c.sendPart(t.Context(), partOf("a", 4, "two ", false)), nil)
		wantAnswer(t, other, nil)
		c.wantQueue(t, "one two three")
	})
}

func TestUnfinishedSendLetsOthersIn(t *testing.T) {
	for name, leave := range map[string]func(*call){
		"silence":   func(*call) { time.Sleep(clientGrace) },
		"giving up": func(c *call) { c.sendPart(context.Background(), partOf("a", 0, "", false)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := openCall()
				wantAnswer(t, c.sendPart(t.Context(), partOf("a", 0, "one ", true)), nil)
				time.Sleep(2 * clientGrace) // harmless, since no one else writes
				wantAnswer(t, c.sendPart(t.Context(), partOf("a", 4, "two ", true)), nil)
				other := c.sendPart(t.Context(), partOf("b", 0, "other", false))
				wantAnswer(t, other, errWaiting)
				leave(c)
				wantAnswer(t, other, nil)
				wantRefusal(t, c.sendPart(t.Context(), partOf("a", 8, "rest", false)), errkind.Locked)
				c.wantQueue(t, "one two other")
			})
		})
	}
}

func TestSendWaitsForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, chunk := openCall(), strings.Repeat("a", protocol.MaxChunk)
		for offset := int64(0); offset < protocol.Window; offset += protocol.MaxChunk {
			wantAnswer(t, c.sendPart(t.Context(), partOf("a", offset, chunk, true)), nil)
		}
		// The first attempt has lost its connection, but the guest has not noticed.
		first := c.sendPart(t.Context(), partOf("a", protocol.Window, "z", false))
		second := c.sendPart(t.Context(), partOf("a", protocol.Window, "z", false))
		other := c.sendPart(t.Context(), partOf("b", 0, "!", false))
		time.Sleep(2 * clientGrace)
		wantAnswer(t, first, errWaiting)
		c.update(func() { c.in.queue, c.in.bytesFed = nil, protocol.Window })
		for _, answer := range []<-chan error{first, second, other} {
			wantAnswer(t, answer, nil)
		}
		c.wantQueue(t, "z!")
	})
}

func TestWaitingInputIsLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, chunk := openCall(), strings.Repeat("a", protocol.MaxChunk)
		c.in.bytesReceived = protocol.Window
		var waiting []<-chan error
		for i := range maxWaitingInput / (protocol.MaxChunk + requestOverhead) {
			waiting = append(waiting, c.sendPart(t.Context(), partOf(fmt.Sprint(i), 0, chunk, false)))
		}
		wantRefusal(t, c.sendPart(t.Context(), partOf("over", 0, chunk, false)), errkind.Exhausted)
		c.update(func() { c.exited = true })
		for _, answer := range waiting {
			wantRefusal(t, answer, errkind.NotFound)
		}
		if held := c.server.waitingInput.Load(); held != 0 {
			t.Errorf("%d bytes still count as waiting", held)
		}
	})
}

func TestMalformedPartsAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openCall()
		wantAnswer(t, c.sendPart(t.Context(), partOf("a", 0, "one", true)), nil)
		for _, part := range []*pb.SendInputRequest{
			partOf("", 0, "x", false),
			partOf(strings.Repeat("b", maxRequestID+1), 0, "x", false),
			partOf("b", -1, "x", false),
			partOf("b", 0, strings.Repeat("x", protocol.MaxChunk+1), false),
			{RequestId: "b", Eof: true, More: true},
			partOf("a", 4, "after a gap", false),
		} {
			wantRefusal(t, c.sendPart(t.Context(), part), errkind.Invalid)
		}
		c.wantQueue(t, "one")
	})
}

func TestRecentSendsForgetTheOldest(t *testing.T) {
	var recent recentSends
	for i := range maxRecentSends + 1 {
		recent.add(partOf(fmt.Sprint(i), 0, "x", false))
	}
	if len(recent.ends) != maxRecentSends || recent.has(partOf("0", 0, "x", false)) || !recent.has(partOf("1", 0, "x", false)) {
		t.Errorf("%d sends are remembered, from %q on", len(recent.ends), recent.order[0])
	}
}
