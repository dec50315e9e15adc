package standin

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

const maxRequest = 8 << 20

func (s *Server) answer(w http.ResponseWriter, r *http.Request) {
	var c conversation
	malformed := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&c)
	h, err := c.read()
	key := cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	reply := s.record(Request{Proto: r.Proto, Key: key, Said: h.said, Replied: h.replied}, h)
	if reply.Before != nil {
		reply.Before()
	}

	switch err := errors.Join(malformed, err); {
	case key != s.key:
		refuse(w, http.StatusUnauthorized, "authentication_error", "invalid API key")
	case err != nil:
		refuse(w, http.StatusBadRequest, "invalid_request_error", err.Error())
	case reply.Status != 0:
		refuse(w, reply.Status, "invalid_request_error", reply.Text)
	default:
		text := fmt.Sprintf("Our conversation began with %q", h.said[0])
		if h.endsInResult {
			text = "The command printed: " + strings.TrimSpace(h.said[len(h.said)-1])
		}
		reply.Text = cmp.Or(reply.Text, text)
		_, reason, _ := strings.Cut(h.lastMessage, "stop_reason=")
		stream(w, reply, strings.TrimSpace(reason))
	}
}

// record keeps a request, and returns the script's next reply, which is empty if the script has none.
func (s *Server) record(request Request, h history) Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = append(s.seen, request)
	for line := range strings.SplitSeq(h.lastMessage, "\n") {
		if replies := s.script[line]; h.repliesSince < len(replies) {
			return replies[h.repliesSince]
		}
	}
	return Reply{}
}

func refuse(w http.ResponseWriter, status int, kind, why string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"type":"error","error":{"type":%s,"message":%s}}`, quote(kind), quote("[stand-in] "+why))
}

// stream sends a reply as server-sent events, a word at a time: some text, and then any tool call.
// If reason is empty, the stop reason is tool_use or end_turn, as usual.
func stream(w http.ResponseWriter, reply Reply, reason string) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(event, fields string) {
		fmt.Fprintf(w, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", event, fields)
		_ = http.NewResponseController(w).Flush() // it fails only if the client has gone
	}
	sendBlock := func(index int, start, delta, whole string) {
		send("content_block_start", fmt.Sprintf(`,"index":%d,"content_block":%s`, index, start))
		for word := range strings.SplitAfterSeq(whole, " ") {
			send("content_block_delta", fmt.Sprintf(`,"index":%d,"delta":{%s:%s}`, index, delta, quote(word)))
		}
		send("content_block_stop", fmt.Sprintf(`,"index":%d`, index))
	}

	send("message_start", `,"message":{"id":"msg_`+rand.Text()+`","type":"message","role":"assistant","model":"stand-in",`+
		`"content":[],"stop_reason":null,"usage":{"input_tokens":0,"output_tokens":0}}`)
	sendBlock(0, `{"type":"text","text":""}`, `"type":"text_delta","text"`, "[stand-in] "+reply.Text)
	if reply.Tool != "" {
		reason = cmp.Or(reason, "tool_use")
		sendBlock(1, `{"type":"tool_use","id":"toolu_`+rand.Text()+`","name":`+quote(reply.Tool)+`,"input":{}}`,
			`"type":"input_json_delta","partial_json"`, quote(reply.Input))
	}
	send("message_delta", `,"delta":{"stop_reason":`+quote(cmp.Or(reason, "end_turn"))+`,"stop_sequence":null},"usage":{"output_tokens":0}`)
	send("message_stop", "")
}

func quote(value any) string {
	data, _ := json.Marshal(value) // strings and a tool's arguments can't fail
	return string(data)
}
