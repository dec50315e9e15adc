//go:build linux

package calls

import (
	"bytes"
	"crypto/sha256"
	"hash"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxAway is how many lost clients of one call can come back and go on with their input.
const maxAway = 1024

// A writer is one client's part in a call's input. Its offsets are that client's own. All of it is under the call's lock.
//
// A starter is a client that sent the command. All starters give the same input, the call's original,
// and the process gets each byte of it from whichever starter is first. Any other client adds to the input.
type writer struct {
	starter   bool
	hasInput  bool      // it is a starter that will send some, or its end
	forgotten bool      // it has come back, and how far it had got is no longer known
	hash      hash.Hash // of all that a starter has sent, if the call has an ID
	joinedAt  int64     // how much input the call had received by then
	offset    int64     // where its next byte belongs
	taken     int64
	ended     bool
	refusal   error // once set, its input is ignored and its stream fails
}

// writerFor returns the writer of a client that is not attached. The caller holds c.mu.
func (c *call) writerFor(start *pb.Start) *writer {
	token := string(start.GetToken())
	if w := c.in.away[token]; w != nil {
		delete(c.in.away, token)
		return w
	}
	w := &writer{starter: start.GetCommand() != nil, hasInput: start.GetCommand().GetStdin(), joinedAt: c.in.received}
	switch {
	case start.GetSerial() != 0:
		w.forgotten = true
	case !w.starter:
		w.offset = w.joinedAt
	case c.key.id != "":
		w.hash = sha256.New()
	}
	return w
}

// remember keeps the writer of a client that was lost.
func (in *input) remember(token string, w *writer) {
	if in.away == nil {
		in.away = map[string]*writer{}
	}
	for other := range in.away {
		if len(in.away) < maxAway {
			break
		}
		delete(in.away, other)
	}
	in.away[token] = w
}

// takenFrom returns the offset before which a writer's input has left the queue.
func (in *input) takenFrom(w *writer) int64 {
	w.taken = max(w.taken, w.offset-(in.received-in.taken))
	return w.taken
}

// addInput takes a message of a client's input, or sets the writer's refusal. The caller holds c.mu.
func (c *call) addInput(w *writer, message *pb.Input) {
	if w.refusal == nil {
		w.refusal = c.accept(w, message)
	}
}

func (c *call) accept(w *writer, message *pb.Input) error {
	offset, data, eof := message.GetOffset(), message.GetData(), message.GetEof()
	switch {
	case c.exited && (w.forgotten || !w.starter || c.in.original == nil):
		return nil // and the client sees that it was not taken
	case w.forgotten:
		return errkind.Invalid.Errorf("the client was away for too long to go on with its input; start the call again, or attach to it")
	case offset < 0 || offset > w.offset:
		return errkind.Invalid.Errorf("input at offset %d leaves a gap after %d", offset, w.offset)
	}
	data = data[min(w.offset-offset, int64(len(data))):]
	if w.offset+int64(len(data))-c.in.takenFrom(w) > protocol.Window {
		return errkind.Invalid.Errorf("input is more than %d bytes ahead of the process", protocol.Window)
	}
	if w.starter {
		var same bool
		if data, same = w.skipOriginal(c.in.original, data, eof); !same {
			return errkind.IDConflict.Errorf(
				"the ID %q belongs to a call with other input; give each call its own, or attach to this one", c.key.id)
		}
	}
	if c.exited || len(data) == 0 && (!eof || c.in.eof) {
		w.advance(data, eof)
		return nil
	}
	if err := c.mayWrite(w); err != nil {
		return err
	}
	if len(data) > 0 {
		if c.wouldSplice(w) {
			return errkind.IDConflict.Errorf("another client has written to the call in the middle of this input; run the command under a new ID")
		}
		c.in.lastWriter = w
	}
	w.advance(data, eof)
	c.in.push(data)
	c.in.eof, c.in.holder = eof, w
	if original := c.in.original; w.starter {
		c.in.original = &pb.InputDigest{Size: w.offset, Sha256: w.digest(), Ended: eof}
	} else if eof && original.GetSize() > 0 && c.terminal == nil { // so that a retry with more input doesn't get this result
		c.in.original = &pb.InputDigest{Size: original.GetSize(), Sha256: original.GetSha256(), Ended: true}
	}
	return nil
}

// wouldSplice reports whether a writer has given part of its input, and another has written since.
func (c *call) wouldSplice(w *writer) bool {
	last, began := c.in.lastWriter, w.starter && w.offset > 0 || !w.starter && w.offset > w.joinedAt
	return began && last != nil && last != w && (!last.starter || !w.starter) && c.terminal == nil
}

// skipOriginal moves a starter past what the call has had already, and returns the rest of data.
// It reports whether the starter's input is the same as the original, as far as can be told yet.
func (w *writer) skipOriginal(original *pb.InputDigest, data []byte, eof bool) (rest []byte, same bool) {
	if behind := original.GetSize() - w.offset; behind > int64(len(data)) {
		w.advance(data, false)
		return nil, !eof
	} else if behind > 0 {
		w.advance(data[:behind], false)
		if data = data[behind:]; !bytes.Equal(w.digest(), original.GetSha256()) {
			return nil, false
		}
	}
	return data, len(data) == 0 || !original.GetEnded()
}

// mayWrite returns why a writer can't add to the input or end it, if it can't.
func (c *call) mayWrite(w *writer) error {
	switch holder := c.in.holder; {
	case c.in.turn:
		return errkind.Invalid.Errorf("a turn takes no input beyond its message; send the harness another message")
	case c.in.eof:
		return errkind.Invalid.Errorf("the call takes no input: it was started without any, or a client has ended it")
	case holder == nil || holder == w || holder.starter && w.starter || c.terminal != nil:
		return nil
	}
	return errkind.Locked.Errorf("another client is writing to the call's input; try again once it has detached")
}

func (w *writer) advance(data []byte, eof bool) {
	w.offset += int64(len(data))
	w.ended = w.ended || eof
	if w.hash != nil {
		w.hash.Write(data)
	}
}

func (w *writer) digest() []byte {
	if w.hash == nil || w.offset == 0 {
		return nil
	}
	return w.hash.Sum(nil)
}

// awaitsInput reports whether a client must send more before it may have the call's result,
// since the result is not its own if its input turns out to differ. The caller holds c.mu.
func (c *call) awaitsInput(w *writer) bool {
	switch outcome := c.result.GetOutcome(); {
	case outcome == pb.Outcome_OUTCOME_NOT_STARTED || outcome == pb.Outcome_OUTCOME_INTERRUPTED:
		return false
	case !w.hasInput || w.forgotten || c.service || c.in.turn || c.terminal != nil: // nobody can type the same again
		return false
	}
	return w.offset < c.in.original.GetSize() || c.in.original.GetEnded() && !w.ended
}
