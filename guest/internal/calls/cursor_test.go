//go:build linux

package calls

import (
	"errors"
	"testing"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// callWith returns a running call with an ID. Nothing reads its input.
func callWith(command *pb.Command) *call {
	c := newCall(new(Server), key{id: "id"})
	c.in.prepare(command)
	return c
}

func (c *call) offer(cur *inputCursor, data string, eof bool) error {
	c.addInput(cur, &pb.Input{Offset: cur.nextOffset, Data: []byte(data), Eof: eof})
	return cur.err
}

// However two starters alternate, the process gets exactly one starter's input. A starter gets the result
// only if its input is the same.
func FuzzStartersAreNeverInterleaved(f *testing.F) {
	f.Add("echo hi\n", "echo no thanks\n", []byte{8, 131, 255})
	f.Add("same", "same", []byte{1, 130, 2, 129})
	f.Add("short", "shorter", []byte{5, 135})
	f.Add("", "a", []byte{129})
	f.Fuzz(func(t *testing.T, a, b string, steps []byte) {
		command := &pb.Command{Stdin: true}
		c, inputs := callWith(command), [2]string{a, b}
		cursors := [2]*inputCursor{c.cursorFor(&pb.Start{Command: command}), c.cursorFor(&pb.Start{Command: command})}
		step := func(i, size int) {
			if cur := cursors[i]; cur.err == nil && !cur.ended {
				rest := inputs[i][cur.nextOffset:]
				_ = c.offer(cur, rest[:min(size, len(rest))], size > len(rest))
			}
		}
		for _, s := range steps {
			step(int(s>>7), int(s&127))
		}
		step(0, protocol.Window)
		step(1, protocol.Window)
		got := string(c.in.queue)
		if !c.in.eof || got != a && got != b {
			t.Fatalf("the process got %q, ended: %t", got, c.in.eof)
		}
		for i, cur := range cursors {
			kind, _ := errkind.Of(cur.err)
			if same := inputs[i] == got; same && (cur.err != nil || c.needsMoreInput(cur)) || !same && kind != errkind.IDConflict {
				t.Errorf("the process got %q, and the starter of %q got %v", got, inputs[i], cur.err)
			}
		}
	})
}

func TestExpiredClientContinuesItsInput(t *testing.T) {
	c := callWith(&pb.Command{Stdin: true})
	start := &pb.Start{Token: []byte("expired")}
	expired := c.attach(start)
	_ = c.offer(expired.cursor, "one ", false)
	expired.streams = 0
	c.expireClient(expired)

	start.Serial = 1
	back := c.attach(start).cursor
	if c.addInput(back, &pb.Input{Data: []byte("one two")}); back.err != nil || string(c.in.queue) != "one two" {
		t.Errorf("the process got %q, and the client %v", c.in.queue, back.err)
	}
	if stranger := c.cursorFor(&pb.Start{Serial: 1}); c.offer(stranger, "x", false) == nil {
		t.Error("input was taken from a client whose place is unknown")
	}
}

func TestRetryIsRefusedAfterAnotherClientWrote(t *testing.T) {
	for _, between := range []string{"other\n", ""} { // more input, or its end
		command := &pb.Command{Stdin: true}
		c := callWith(command)
		_ = c.offer(c.cursorFor(&pb.Start{Command: command}), "half ", false)
		c.in.activeCursor = nil // it has detached
		if err := c.offer(c.cursorFor(&pb.Start{}), between, between == ""); err != nil {
			t.Fatal(err)
		}
		c.in.activeCursor, c.exited = nil, between == ""
		err := c.offer(c.cursorFor(&pb.Start{Command: command}), "half and the rest", true)
		if kind, _ := errkind.Of(err); kind != errkind.IDConflict || string(c.in.queue) != "half "+between {
			t.Errorf("after %q, the retry got %v and the process %q", between, err, c.in.queue)
		}
	}
}

func TestRefusedClientIsRefusedAgainWhenItReconnects(t *testing.T) {
	c := callWith(&pb.Command{}) // it takes no input
	c.server.live = map[key]*call{c.key: c}
	start := &pb.Start{Id: []byte(c.key.id), Token: []byte("refused")}
	refused := c.attach(start)
	_ = c.offer(refused.cursor, "x", false)
	first := c.refuse(refused)
	if _, _, err := c.server.attachOrStart(start); first == nil || !errors.Is(err, first) {
		t.Errorf("the client got %v, and then %v", first, err)
	}
	start.Token = []byte("another")
	if _, _, err := c.server.attachOrStart(start); err != nil {
		t.Errorf("another client got %v", err)
	}
}
