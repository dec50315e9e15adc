package mcpserver

import (
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"strings"
	"time"
)

const (
	shownEnd = 10_000  // how many bytes from each end of a long output the model sees
	keptEnd  = 2 << 20 // how many bytes from each end are saved in the guest

	savedDir = "/tmp/waxvm-output"
	maxSaved = 20 // files in savedDir
)

// A headTail is a writer that keeps the first and the last keptEnd bytes.
type headTail struct {
	head, tail []byte
	total      int64
}

func (h *headTail) Write(p []byte) (int, error) {
	n := min(len(p), keptEnd-len(h.head))
	h.head = append(h.head, p[:n]...)
	h.tail = append(h.tail, p[n:]...)
	if len(h.tail) > 2*keptEnd { // trimming at keptEnd would copy the whole tail on each write
		h.tail = append(h.tail[:0], h.tail[len(h.tail)-keptEnd:]...)
	}
	h.total += int64(len(p))
	return len(p), nil
}

// text returns the kept bytes as escaped text that ends in a newline. A note marks any gap.
func (h *headTail) text() string {
	var gap string
	if lost := h.total - 2*keptEnd; lost > 0 {
		gap = fmt.Sprintf("\n[%d bytes are not kept here; to keep them all, send the output to a file]\n", lost)
	}
	return endLine(escapeBinary(string(h.head) + gap + string(h.tail[max(0, len(h.tail)-keptEnd):])))
}

// truncate returns a short output unchanged. For a long output it returns the start and the end,
// and saves the whole text in the guest, where the model can search it.
func (s *server) truncate(ctx context.Context, text string) string {
	if len(text) <= 2*shownEnd {
		return text
	}
	head, tail := headOf(text, shownEnd), tailOf(text, shownEnd)
	file, err := s.save(ctx, text)
	rest := "read or grep them in " + file
	if err != nil {
		rest = "they could not be saved: " + err.Error()
	}
	first, last := 1+strings.Count(head, "\n"), 1+strings.Count(text[:len(text)-len(tail)-1], "\n")
	return fmt.Sprintf("%s[lines %d to %d are cut; %s]\n%s", endLine(head), first, last, rest, tail)
}

// save writes text to a new file in savedDir, and removes the oldest files beyond maxSaved.
func (s *server) save(ctx context.Context, text string) (file string, _ error) {
	if err := s.session.MkdirAll(ctx, savedDir, 0o755); err != nil {
		return "", err
	}
	if older, _ := s.session.ReadDir(ctx, savedDir); len(older) >= maxSaved {
		for _, entry := range older[:len(older)-maxSaved+1] {
			_ = s.session.Remove(ctx, path.Join(savedDir, entry.Name())) // a concurrent call may have removed it first
		}
	}
	file = fmt.Sprintf("%s/%d-%.4s.txt", savedDir, time.Now().UnixMilli(), rand.Text())
	return file, s.session.WriteFileFrom(ctx, file, strings.NewReader(text), 0o644)
}
