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

// maxExpiredCursors is how many expired clients of one call can reconnect and continue their input.
const maxExpiredCursors = 1024

// An inputCursor is one client's position in its input to a call. The call's mutex guards all fields.
//
// A starter is a client that sent the command. A call has several starters when it is retried. They must all
// send the same input, which is called the original, and the process gets each byte from whichever starter
// sends it first. A starter's offsets begin at 0. A client that only attached is not a starter. Its input is
// appended, and its offsets begin at attachOffset.
//
// For example, a call with the input "hello world" is retried:
//
//  1. Starter A sends "hello " at offset 0, and then its host dies. The six bytes are queued, and
//     input.originalDigest holds their size and hash.
//  2. Starter B sends "hel" at offset 0. The call already has three bytes there, so B's bytes are only hashed.
//  3. B sends "lo world" at offset 3. After "lo ", B has caught up, and its hash equals originalDigest.
//     So "world" is queued, and originalDigest now describes all eleven bytes.
//
// If B had begun with "jel", the hashes would differ in step 3, and B would get an IDConflict error.
type inputCursor struct {
	starter  bool
	hasInput bool      // the client is a starter that sends input
	hash     hash.Hash // of all that a starter has sent, if the call has an ID
	ended    bool      // the client has sent EOF
	err      error     // once this is set, the client's input is ignored and its stream fails

	partialLine []byte // for a turn, the line that the client has not finished

	attachOffset  int64 // input.bytesReceived at the time when the client attached
	nextOffset    int64 // of the next byte that the client will send
	takenOffset   int64 // none of the client's input before this offset is still waiting to be fed
	offsetUnknown bool  // the client reconnected after its old cursor had been dropped
}

// cursorFor returns the cursor for a client that is attaching. An expired client gets its old cursor back.
// The caller holds c.mu.
func (c *call) cursorFor(start *pb.Start) *inputCursor {
	token := string(start.GetToken())
	if cur := c.in.expiredCursors[token]; cur != nil {
		delete(c.in.expiredCursors, token)
		return cur
	}
	command := start.GetCommand()
	cur := &inputCursor{starter: command != nil, hasInput: command.GetStdin() && !command.GetOpenStdin(), attachOffset: c.in.bytesReceived}
	switch {
	case start.GetSerial() != 0: // the client has been attached before
		cur.offsetUnknown = true
	case !cur.starter:
		cur.nextOffset = cur.attachOffset
	case c.key.id != "":
		cur.hash = sha256.New()
	}
	return cur
}

// keepExpiredCursor saves the cursor of an expired client. At the limit, it drops an arbitrary older cursor.
func (in *input) keepExpiredCursor(token string, cur *inputCursor) {
	if in.expiredCursors == nil {
		in.expiredCursors = map[string]*inputCursor{}
	}
	for other := range in.expiredCursors {
		if len(in.expiredCursors) < maxExpiredCursors {
			break
		}
		delete(in.expiredCursors, other)
	}
	in.expiredCursors[token] = cur
}

// updateTakenOffset advances cur.takenOffset, and returns it. The queue does not say whose bytes it holds, so
// all of them count as this client's.
func (in *input) updateTakenOffset(cur *inputCursor) int64 {
	waiting := in.bytesReceived - in.bytesFed
	cur.takenOffset = max(cur.takenOffset, cur.nextOffset-int64(len(cur.partialLine))-waiting)
	return cur.takenOffset
}

// addInput handles one message of a client's input. If the input is refused, it sets cur.err. The caller
// holds c.mu.
func (c *call) addInput(cur *inputCursor, message *pb.Input) {
	if cur.err == nil {
		cur.err = c.queueNewInput(cur, message)
	}
}

// queueNewInput checks a message of input, and queues the bytes that the call has not had yet. It skips two
// kinds of repeated bytes: those that this client sent before it reconnected, and those that another starter
// has sent.
func (c *call) queueNewInput(cur *inputCursor, message *pb.Input) error {
	offset, data, eof := message.GetOffset(), message.GetData(), message.GetEof()
	switch {
	case c.exited && (cur.offsetUnknown || !cur.starter || c.turn != nil || c.in.originalDigest == nil):
		return nil // the input is dropped, and the client sees that it was never taken
	case cur.offsetUnknown:
		return errkind.Invalid.Errorf("the client was away for too long to continue its input; start the call again, or attach to it")
	case offset < 0 || offset > cur.nextOffset:
		return errkind.Invalid.Errorf("input at offset %d leaves a gap after %d", offset, cur.nextOffset)
	}
	// After a reconnect, the client may repeat bytes that have already arrived.
	data = data[min(cur.nextOffset-offset, int64(len(data))):]
	if cur.nextOffset+int64(len(data))-c.in.updateTakenOffset(cur) > protocol.Window {
		return errkind.Invalid.Errorf("input is more than %d bytes ahead of the process", protocol.Window)
	}
	if c.turn != nil {
		return c.turn.queueLines(cur, data, eof)
	}
	// A retry repeats the original, as far as earlier starters have sent it.
	if cur.starter {
		var same bool
		if data, same = cur.skipOriginal(c.in.originalDigest, data, eof); !same {
			return errkind.IDConflict.Errorf(
				"the ID %q belongs to a call with other input; give each call its own, or attach to this one", c.key.id)
		}
	}
	// Either the process is gone, or the message has nothing new for it.
	if c.exited || len(data) == 0 && (!eof || c.in.eof) {
		cur.advance(data, eof)
		return nil
	}
	// What remains is new to the call: bytes, EOF or both.
	if err := c.checkWritable(cur); err != nil {
		return err
	}
	if len(data) > 0 && c.wouldInterleave(cur) {
		return errkind.IDConflict.Errorf("another client has written to the call in the middle of this input; run the command under a new ID")
	}
	c.queueInput(cur, data, eof)
	return nil
}

// queueInput adds a client's new input to the queue, and makes that client the active writer.
func (c *call) queueInput(cur *inputCursor, data []byte, eof bool) {
	if len(data) > 0 {
		c.in.lastCursor = cur
	}
	cur.advance(data, eof)
	c.in.push(data)
	c.in.eof = eof
	c.in.activeCursor = cur
	c.updateOriginalDigest(cur, eof)
}

// updateOriginalDigest accounts for the input that a client has just added to the queue.
func (c *call) updateOriginalDigest(cur *inputCursor, eof bool) {
	original := c.in.originalDigest
	if cur.starter {
		c.in.originalDigest = &pb.InputDigest{Size: cur.nextOffset, Sha256: cur.digest(), Ended: eof}
	} else if eof && original.GetSize() > 0 && c.terminal == nil {
		// Another client has ended the original early. A retry with more input must not get this result.
		c.in.originalDigest = &pb.InputDigest{Size: original.GetSize(), Sha256: original.GetSha256(), Ended: true}
	}
}

// wouldInterleave reports whether another client has written since this client began its input. Starters don't
// conflict with each other, and any number of clients may type on a terminal.
func (c *call) wouldInterleave(cur *inputCursor) bool {
	last := c.in.lastCursor
	began := cur.starter && cur.nextOffset > 0 || !cur.starter && cur.nextOffset > cur.attachOffset
	return began && last != nil && last != cur && (!last.starter || !cur.starter) && c.terminal == nil
}

// skipOriginal advances a starter past the part of data that the call already has, and returns the rest.
// It reports whether the starter's input matches the original so far. Only a hash of the original is kept,
// so different bytes are detected only when the starter has caught up.
func (cur *inputCursor) skipOriginal(original *pb.InputDigest, data []byte, eof bool) (rest []byte, same bool) {
	behind := original.GetSize() - cur.nextOffset
	if behind > int64(len(data)) {
		cur.advance(data, false)
		return nil, !eof
	}
	if behind > 0 {
		cur.advance(data[:behind], false)
		data = data[behind:]
		if !bytes.Equal(cur.digest(), original.GetSha256()) {
			return nil, false
		}
	}
	return data, len(data) == 0 || !original.GetEnded()
}

// checkWritable returns an error if the client may not add to the call's input, or end it.
func (c *call) checkWritable(cur *inputCursor) error {
	switch active := c.in.activeCursor; {
	case c.in.eof:
		return errkind.Invalid.Errorf("the call takes no input: it was started without any, or a client has ended it")
	case active == nil || active == cur || active.starter && cur.starter || c.terminal != nil:
		return nil
	}
	return errkind.Locked.Errorf("another client is writing to the call's input; try again once it has detached")
}

func (cur *inputCursor) advance(data []byte, eof bool) {
	cur.nextOffset += int64(len(data))
	cur.ended = cur.ended || eof
	if cur.hash != nil {
		cur.hash.Write(data)
	}
}

func (cur *inputCursor) digest() []byte {
	if cur.hash == nil || cur.nextOffset == 0 {
		return nil
	}
	return cur.hash.Sum(nil)
}

// needsMoreInput reports whether a client must send more input before it gets the call's result. A retry
// may have the result only after its input has proved to match the original. The caller holds c.mu.
func (c *call) needsMoreInput(cur *inputCursor) bool {
	switch outcome := c.result.GetOutcome(); {
	case outcome == pb.Outcome_OUTCOME_NOT_STARTED || outcome == pb.Outcome_OUTCOME_INTERRUPTED:
		return false
	case !cur.hasInput || cur.offsetUnknown || c.service || c.turn != nil || c.terminal != nil: // there is no input to compare
		return false
	}
	return cur.nextOffset < c.in.originalDigest.GetSize() || c.in.originalDigest.GetEnded() && !cur.ended
}
