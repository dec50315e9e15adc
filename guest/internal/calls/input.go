//go:build linux

package calls

import (
	"context"
	"os"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// input is a call's stdin on its way to the process. It is a queue so that a process that isn't
// reading holds up none of its client's other requests.
type input struct {
	queue    []byte
	received int64
	taken    int64
	eof      bool
	read     int64 // how much the process had read when it exited, if stdin was still open then

	turn       bool               // a turn takes none
	original   *pb.InputDigest    // what has come with the command so far, or nil if that is unknown; replaced, never changed
	holder     *writer            // the attached client that last added to the queue
	lastWriter *writer            // whose bytes came last, attached or not
	away       map[string]*writer // by token, for clients that were lost and may still come back
}

// prepare readies the input of a new call.
func (in *input) prepare(command *pb.Command) {
	in.turn = command.Message != nil
	in.eof = in.turn || !command.GetStdin() && command.GetTerminal() == nil
	in.original = &pb.InputDigest{Ended: in.eof}
}

func (in *input) push(data []byte) {
	in.received += int64(len(data))
	if in.queue == nil {
		in.queue = data
	} else {
		in.queue = append(in.queue, data...)
	}
}

// feed writes the call's input to its stdin until either ends.
func (c *call) feed(stdin *os.File) {
	var written int64
	for eof, midLine := false, false; !eof; {
		c.mu.Lock()
		_ = c.await(context.Background(), func() bool { return len(c.in.queue) > 0 || c.in.eof || c.exited })
		data := c.in.queue
		c.in.queue, eof = nil, c.in.eof || c.exited
		c.mu.Unlock()

		if len(data) > 0 {
			n, _ := stdin.Write(data) // a process may close its stdin, and the rest is dropped
			written += int64(n)
			c.update(func() { c.in.taken += int64(len(data)) })
			midLine = data[len(data)-1] != '\n' && data[len(data)-1] != '\r'
		}
		switch {
		case !eof:
		case c.terminal == nil:
			if raw, err := stdin.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) { written -= int64(c.backlog(int(fd))) })
			}
			c.update(func() { c.in.read = written })
			stdin.Close()
		case midLine:
			_, _ = stdin.WriteString("\x04\x04") // the first Ctrl-D only ends the line
		default:
			_, _ = stdin.WriteString("\x04")
		}
	}
}
