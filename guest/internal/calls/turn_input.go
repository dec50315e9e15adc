//go:build linux

package calls

import (
	"bytes"
	"context"
	"unicode/utf8"

	"github.com/waxvm/waxvm/guest/internal/harness"
	"github.com/waxvm/waxvm/proto/errkind"
)

// maxInputLine is the limit of one line of a turn's input, in bytes.
const maxInputLine = 256 << 10

// An inputLine is one line that a client has added to a turn.
type inputLine struct {
	text string // without its line break
	size int64  // of the input that it came from
}

// queueLines queues the lines that data completes. Each client has its own unfinished line, so any number of clients
// can write at once. The caller holds t.mu.
func (t *turn) queueLines(cur *inputCursor, data []byte, eof bool) error {
	cur.advance(data, eof)
	for part := range bytes.Lines(data) {
		cur.partialLine = append(cur.partialLine, part...)
		if len(cur.partialLine) > maxInputLine {
			return errkind.Invalid.Errorf("a line of a turn's input is over the limit of %d KiB; write the text to a file", maxInputLine>>10)
		}
		if part[len(part)-1] == '\n' {
			if err := t.endLine(cur); err != nil {
				return err
			}
		}
	}
	if eof {
		return t.endLine(cur)
	}
	return nil
}

// endLine queues a client's line. A blank line is kept instead, and counts as part of the next.
func (t *turn) endLine(cur *inputCursor) error {
	line := cur.partialLine
	if !utf8.Valid(line) {
		return errkind.Invalid.Errorf("a turn's input must be UTF-8, since the harness gets it as JSON")
	}
	if text := bytes.Trim(line, "\uFEFF\r\n"); len(text) > 0 {
		cur.partialLine = nil
		t.in.bytesReceived += int64(len(line))
		t.inputs = append(t.inputs, inputLine{string(text), int64(len(line))})
	}
	return nil
}

// startFeeding gives the harness each line of input, until stop is called. A line counts as taken once it is in
// the harness's pipe, so a harness that does not read makes its clients wait.
func (t *turn) startFeeding(run *harnessRun) (stop func()) {
	ctx, cancel := context.WithCancel(t.stopping)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			line, ok := t.nextLine(ctx, run)
			if !ok {
				return
			}
			run.update(func() { run.in.push(harness.Input(t.key.id, line.text)) })
			run.wait(ctx, func() bool { return run.in.bytesFed == run.in.bytesReceived })
			t.update(func() { t.in.bytesFed += line.size })
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// nextLine waits for a line of input, and until the harness has read the turn's message. Before that, the harness may
// still exit and leave the turn to its next run. nextLine returns false if ctx ends first.
func (t *turn) nextLine(ctx context.Context, run *harnessRun) (line inputLine, ok bool) {
	var messageEnd int64
	t.wait(ctx, func() bool {
		messageEnd = t.messageEnd
		return t.deliveredTo != nil && len(t.inputs) > 0
	})
	if ctx.Err() != nil || !run.waitUntilRead(ctx, messageEnd) {
		return line, false
	}
	t.update(func() { line, t.inputs = t.inputs[0], t.inputs[1:] })
	return line, true
}
