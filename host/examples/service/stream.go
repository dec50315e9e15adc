package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/waxvm/waxvm/host"
)

// endID is the ID of a stream's last event.
const endID = "end"

// A stream sends a call's bytes as server-sent events, which are text.
type stream struct {
	w    http.ResponseWriter
	held []byte // the start of a character whose rest is yet to come
}

func startStream(w http.ResponseWriter) *stream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	_ = http.NewResponseController(w).Flush() // send the headers now, since the first output may take a long time
	return &stream{w: w}
}

// relay sends an event to the client. It holds back a trailing partial character, and leaves those bytes out of the
// event's ID, so that a client that resumes reads them again.
func (s *stream) relay(event host.Event) {
	text := slices.Concat(s.held, event.Data)
	whole := len(text)
	if event.Result == nil && event.Lost == 0 {
		whole -= unfinished(text)
	}
	s.held = text[whole:]
	if whole > 0 {
		s.send("output", fmt.Sprint(event.Offset+int64(len(event.Data)-len(s.held))), string(text[:whole]))
	}
	switch {
	case event.Lost > 0:
		s.send("gap", fmt.Sprint(event.Next()), fmt.Sprintf("%d bytes are no longer kept", event.Lost))
	case event.Result != nil:
		s.send("result", endID, event.Result.String())
	}
}

// send writes the text as a JSON string, in which no CR or newline can end the event or forge another.
// A write fails only once the client has gone, and that ends the request's context too.
func (s *stream) send(kind, id, text string) {
	data, _ := json.Marshal(text)
	fmt.Fprintf(s.w, "event: %s\nid: %s\ndata: %s\n\n", kind, id, data)
	_ = http.NewResponseController(s.w).Flush()
}

// unfinished returns how many bytes at the end of text are only the start of a character.
func unfinished(text []byte) int {
	for n := 1; n < utf8.UTFMax && n <= len(text); n++ {
		if !utf8.FullRune(text[len(text)-n:]) {
			return n
		}
	}
	return 0
}
