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

// maxLostWriters is how many lost clients of one call can reconnect and continue their input.
const maxLostWriters = 1024

// A writer tracks one client's input to a call. The call's mutex guards all fields.
//
// A starter is a client that sent the command. A call has several starters when it is retried. They must all
// send the same input, which is called the original, and the process gets each byte from whichever starter
// sends it first. A client that only attached is not a starter, and its input is appended.
type writer struct {
	starter      bool
	hasInput     bool      // the client is a starter whose command has stdin
	positionLost bool      // the client reconnected after its old writer had been dropped
	hash         hash.Hash // of all that a starter has sent, if the call has an ID
	joinedAt     int64     // how much input the call had received when the client attached
	offset       int64     // of the client's next byte, as the client counts
	taken        int64     // the last result of takenFrom
	ended        bool      // the client has sent EOF
	err          error     // once this is set, the client's input is ignored and its stream fails
}

// writerFor returns the writer for a client that is attaching. A lost client gets its old writer back. The
// caller holds c.mu.
func (c *call) writerFor(start *pb.Start) *writer {
	token := string(start.GetToken())
	if w := c.in.lostWriters[token]; w != nil {
		delete(c.in.lostWriters, token)
		return w
	}
	w := &writer{starter: start.GetCommand() != nil, hasInput: start.GetCommand().GetStdin(), joinedAt: c.in.received}
	switch {
	case start.GetSerial() != 0: // the client has been attached before
		w.positionLost = true
	case !w.starter:
		w.offset = w.joinedAt
	case c.key.id != "":
		w.hash = sha256.New()
	}
	return w
}

// keepLostWriter saves the writer of a lost client. At the limit, it drops an arbitrary older writer.
func (in *input) keepLostWriter(token string, w *writer) {
	if in.lostWriters == nil {
		in.lostWriters = map[string]*writer{}
	}
	for other := range in.lostWriters {
		if len(in.lostWriters) < maxLostWriters {
			break
		}
		delete(in.lostWriters, other)
	}
	in.lostWriters[token] = w
}

// takenFrom returns the offset, as the client counts, before which all its input has left the queue.
func (in *input) takenFrom(w *writer) int64 {
	w.taken = max(w.taken, w.offset-(in.received-in.taken))
	return w.taken
}

// addInput handles one message of a client's input. If the input is refused, it sets w.err. The caller
// holds c.mu.
func (c *call) addInput(w *writer, message *pb.Input) {
	if w.err == nil {
		w.err = c.accept(w, message)
	}
}

// accept checks a message of input, and queues the bytes that the call has not had yet.
func (c *call) accept(w *writer, message *pb.Input) error {
	offset, data, eof := message.GetOffset(), message.GetData(), message.GetEof()
	switch {
	case c.exited && (w.positionLost || !w.starter || c.in.original == nil):
		return nil // the input is dropped, and the client sees that it was never taken
	case w.positionLost:
		return errkind.Invalid.Errorf("the client was away for too long to continue its input; start the call again, or attach to it")
	case offset < 0 || offset > w.offset:
		return errkind.Invalid.Errorf("input at offset %d leaves a gap after %d", offset, w.offset)
	}
	// After a reconnect, the client may repeat bytes that have already arrived.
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
	// Either the process is gone, or the message has nothing new for it.
	if c.exited || len(data) == 0 && (!eof || c.in.eof) {
		w.advance(data, eof)
		return nil
	}
	if err := c.checkWritable(w); err != nil {
		return err
	}
	if len(data) > 0 {
		if c.wouldInterleave(w) {
			return errkind.IDConflict.Errorf("another client has written to the call in the middle of this input; run the command under a new ID")
		}
		c.in.lastWriter = w
	}
	w.advance(data, eof)
	c.in.push(data)
	c.in.eof = eof
	c.in.activeWriter = w
	original := c.in.original
	if w.starter {
		c.in.original = &pb.InputDigest{Size: w.offset, Sha256: w.digest(), Ended: eof}
	} else if eof && original.GetSize() > 0 && c.terminal == nil {
		// Another client has ended the original early. A retry with more input must not get this result.
		c.in.original = &pb.InputDigest{Size: original.GetSize(), Sha256: original.GetSha256(), Ended: true}
	}
	return nil
}

// wouldInterleave reports whether another client has written since w began its input. Starters don't
// conflict with each other, and any number of clients may type on a terminal.
func (c *call) wouldInterleave(w *writer) bool {
	last := c.in.lastWriter
	began := w.starter && w.offset > 0 || !w.starter && w.offset > w.joinedAt
	return began && last != nil && last != w && (!last.starter || !w.starter) && c.terminal == nil
}

// skipOriginal advances a starter past the part of data that the call already has, and returns the rest.
// It reports whether the starter's input matches the original so far. Only a hash of the original is kept,
// so different bytes are detected only when the starter has caught up.
func (w *writer) skipOriginal(original *pb.InputDigest, data []byte, eof bool) (rest []byte, same bool) {
	behind := original.GetSize() - w.offset
	if behind > int64(len(data)) {
		w.advance(data, false)
		return nil, !eof
	}
	if behind > 0 {
		w.advance(data[:behind], false)
		data = data[behind:]
		if !bytes.Equal(w.digest(), original.GetSha256()) {
			return nil, false
		}
	}
	return data, len(data) == 0 || !original.GetEnded()
}

// checkWritable returns an error if w may not add to the call's input, or end it.
func (c *call) checkWritable(w *writer) error {
	switch active := c.in.activeWriter; {
	case c.in.turn:
		return errkind.Invalid.Errorf("a turn takes no input beyond its message; send the harness another message")
	case c.in.eof:
		return errkind.Invalid.Errorf("the call takes no input: it was started without any, or a client has ended it")
	case active == nil || active == w || active.starter && w.starter || c.terminal != nil:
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

// needsMoreInput reports whether a client must send more input before it gets the call's result. A retry
// may have the result only after its input has proved to match the original. The caller holds c.mu.
func (c *call) needsMoreInput(w *writer) bool {
	switch outcome := c.result.GetOutcome(); {
	case outcome == pb.Outcome_OUTCOME_NOT_STARTED || outcome == pb.Outcome_OUTCOME_INTERRUPTED:
		return false
	case !w.hasInput || w.positionLost || c.service || c.in.turn || c.terminal != nil: // there is no input to compare
		return false
	}
	return w.offset < c.in.original.GetSize() || c.in.original.GetEnded() && !w.ended
}
