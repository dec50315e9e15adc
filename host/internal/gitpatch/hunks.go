package gitpatch

import (
	"bufio"
	"bytes"
	"fmt"
	"slices"
)

const (
	contextLines = 3
	// maxLines bounds the memory of a comparison of lines. A file with more is written as a binary file.
	maxLines = 500_000
)

func isText(data []byte) bool {
	return bytes.IndexByte(data, 0) < 0 && bytes.Count(data, []byte{'\n'}) <= maxLines
}

// writeHunks writes the hunks of a unified diff.
func writeHunks(w *bufio.Writer, before, after []byte) {
	a, b := slices.Collect(bytes.Lines(before)), slices.Collect(bytes.Lines(after))
	for edits := diffLines(a, b); len(edits) > 0; {
		n := 1
		for n < len(edits) && edits[n].a.start-edits[n-1].a.end <= 2*contextLines {
			n++
		}
		writeHunk(w, a, b, edits[:n])
		edits = edits[n:]
	}
}

func writeHunk(w *bufio.Writer, a, b [][]byte, edits []edit) {
	first, last := edits[0], edits[len(edits)-1]
	lead, trail := min(contextLines, first.a.start), min(contextLines, len(a)-last.a.end)
	fmt.Fprintf(w, "@@ -%s +%s @@\n",
		hunkRange(first.a.start-lead, last.a.end+trail), hunkRange(first.b.start-lead, last.b.end+trail))
	next := first.a.start - lead
	for _, e := range edits {
		writeLines(w, ' ', a[next:e.a.start])
		writeLines(w, '-', a[e.a.start:e.a.end])
		writeLines(w, '+', b[e.b.start:e.b.end])
		next = e.a.end
	}
	writeLines(w, ' ', a[next:next+trail])
}

func hunkRange(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(start + 1)
	default:
		return fmt.Sprintf("%d,%d", start+1, end-start)
	}
}

func writeLines(w *bufio.Writer, sign byte, lines [][]byte) {
	for _, line := range lines {
		_ = w.WriteByte(sign)
		_, _ = w.Write(line)
		if line[len(line)-1] != '\n' {
			_, _ = w.WriteString("\n\\ No newline at end of file\n")
		}
	}
}
