package printable

import "bytes"

// A LineWriter calls Print with each line that is written to it, or with the start of a line that is over Limit bytes.
// It skips empty lines, and escapes nothing.
type LineWriter struct {
	Limit int
	Print func(line string)

	unfinished []byte
}

func (w *LineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		text, isWhole := bytes.CutSuffix(line, []byte("\n"))
		w.unfinished = append(w.unfinished, text[:min(len(text), w.Limit-len(w.unfinished))]...)
		if isWhole {
			w.Flush()
		}
	}
	return len(p), nil
}

// Flush ends the current line.
func (w *LineWriter) Flush() {
	if len(w.unfinished) > 0 {
		w.Print(string(w.unfinished))
	}
	w.unfinished = w.unfinished[:0]
}
