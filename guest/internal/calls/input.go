//go:build linux

package calls

import (
	"context"
	"os"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// input is a call's stdin on its way to the process. It is queued, so that a process that isn't reading
// does not block its client's other requests. The call's mutex guards all fields.
//
// The counts here cover the input of all clients together. Each client has its own offsets, which are in its
// inputCursor.
type input struct {
	queue         []byte
	bytesReceived int64 // how many bytes have entered the queue
	bytesFed      int64 // how many of those feedInput has written to stdin, or dropped
	bytesRead     int64 // how many of those the process had read when feedInput closed its stdin
	eof           bool  // no more input will be accepted

	// originalDigest describes the input that starters have sent so far, or is nil if that is unknown.
	// The record may share the digest, so it is replaced and never modified.
	originalDigest *pb.InputDigest

	activeCursor   *inputCursor            // of the attached client that wrote last; other clients are locked out
	lastCursor     *inputCursor            // of the client that wrote last, whether or not it is still attached
	expiredCursors map[string]*inputCursor // by token, for expired clients that may still reconnect

	lastSend *send // the latest send that has added to the input
}

// prepare initialises the input of a new call.
func (in *input) prepare(command *pb.Command) {
	in.eof = command.Message != nil || !command.GetStdin() && command.GetTerminal() == nil
	in.originalDigest = &pb.InputDigest{Ended: in.eof}
}

// push adds data to the queue. The caller must not use data afterwards.
func (in *input) push(data []byte) {
	in.bytesReceived += int64(len(data))
	if in.queue == nil {
		in.queue = data
	} else {
		in.queue = append(in.queue, data...)
	}
}

// feedInput writes the call's input to stdin, until the input ends or the process exits. Then it closes
// stdin, or types Ctrl-D if stdin is a terminal.
func (c *call) feedInput(stdin *os.File) {
	var written int64
	var eof, midLine bool
	for !eof {
		c.mu.Lock()
		_ = c.waitLocked(context.Background(), func() bool { return len(c.in.queue) > 0 || c.in.eof || c.exited })
		data := c.in.queue
		c.in.queue = nil
		eof = c.in.eof || c.exited
		c.mu.Unlock()

		if len(data) > 0 {
			n, _ := stdin.Write(data) // if the process has closed its stdin, the data is dropped
			written += int64(n)
			c.update(func() { c.in.bytesFed += int64(len(data)) })
			midLine = data[len(data)-1] != '\n' && data[len(data)-1] != '\r'
		}
		switch {
		case !eof:
		case c.terminal == nil:
			if raw, err := stdin.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) { written -= int64(c.backlog(int(fd))) })
			}
			c.update(func() { c.in.bytesRead = written })
			stdin.Close()
		case midLine:
			_, _ = stdin.WriteString("\x04\x04") // the first Ctrl-D only ends the line
		default:
			_, _ = stdin.WriteString("\x04")
		}
	}
}
