package reports

import "bytes"

// maxText leaves room in a line for its prefix.
const maxText = maxLine - 128

// Lines adds a program's output to the activity log, a line at a time. It splits a line that is too long for the log,
// and skips blank lines. It is not safe for concurrent use.
type Lines struct {
	Outbox *Outbox
	Prefix string

	partial []byte
}

// Add takes the next piece of the output.
func (l *Lines) Add(data []byte) {
	for part := range bytes.Lines(data) {
		for piece := part; len(piece) > 0; {
			n := min(len(piece), maxText-len(l.partial))
			l.partial, piece = append(l.partial, piece[:n]...), piece[n:]
			if len(l.partial) == maxText {
				l.Flush()
			}
		}
		if part[len(part)-1] == '\n' {
			l.Flush()
		}
	}
}

// Flush ends the current line.
func (l *Lines) Flush() {
	if text := bytes.TrimRight(l.partial, "\r\n"); len(text) > 0 {
		l.Outbox.Logf("%s%s", l.Prefix, text)
	}
	l.partial = l.partial[:0]
}
