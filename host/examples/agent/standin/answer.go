package standin

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const maxRequest = 8 << 20

type conversation struct {
	Stream   bool
	Messages []struct {
		Role    string
		Content []block
	}
}

type block struct {
	Type, Text, ID string
	ToolUseID      string `json:"tool_use_id"`
	Content        []block
}

// read returns the user's messages and tool results, and whether the last of them is a tool result.
// Like the real API, it requires each tool call to be answered in the next message.
func (c conversation) read() (said []string, endsInResult bool, _ error) {
	var unanswered []string
	for _, message := range c.Messages {
		due := unanswered
		unanswered = nil
		for _, b := range message.Content {
			switch {
			case b.Type == "tool_use":
				unanswered = append(unanswered, b.ID)
			case b.Type == "tool_result" && slices.Contains(due, b.ToolUseID) && len(b.Content) == 1:
				due = slices.DeleteFunc(due, func(id string) bool { return id == b.ToolUseID })
				said = append(said, b.Content[0].Text)
				endsInResult = true
			case b.Type != "text" || b.Text == "":
				return nil, false, fmt.Errorf("a %q block is empty or out of place", b.Type)
			case message.Role == "user":
				said = append(said, b.Text)
				endsInResult = false
			}
		}
		unanswered = append(unanswered, due...)
		if len(due) > 0 {
			break
		}
	}
	if len(unanswered) > 0 {
		return nil, false, fmt.Errorf("the tool call %s has no result", unanswered[0])
	}
	if len(said) == 0 || !c.Stream {
		return nil, false, errors.New("give a message, and ask for a stream")
	}
	return said, endsInResult, nil
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request) {
	var c conversation
	malformed := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&c)
	said, endsInResult, err := c.read()
	key := cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	request := Request{Proto: r.Proto, Key: key, Said: said}
	s.mu.Lock()
	s.seen = append(s.seen, request)
	s.mu.Unlock()

	switch err := errors.Join(malformed, err); {
	case request.Key != s.key:
		refuse(w, http.StatusUnauthorized, "authentication_error", "invalid API key")
	case err != nil:
		refuse(w, http.StatusBadRequest, "invalid_request_error", err.Error())
	case endsInResult:
		stream(w, "The command printed: "+strings.TrimSpace(said[len(said)-1]), "", "")
	default:
		last := said[len(said)-1]
		_, reason, _ := strings.Cut(last, "stop_reason=")
		stream(w, fmt.Sprintf("Our conversation began with %q", said[0]), s.script[last], reason)
	}
}

func refuse(w http.ResponseWriter, status int, kind, why string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"type":"error","error":{"type":%s,"message":%s}}`, quote(kind), quote("[stand-in] "+why))
}

// stream sends a reply as server-sent events, a word at a time: some text, and a bash call if there is a command.
// If reason is empty, the stop reason is tool_use or end_turn, as usual.
func stream(w http.ResponseWriter, text, command, reason string) {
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
	sendBlock(0, `{"type":"text","text":""}`, `"type":"text_delta","text"`, "[stand-in] "+text)
	if command != "" {
		reason = cmp.Or(reason, "tool_use")
		sendBlock(1, `{"type":"tool_use","id":"toolu_`+rand.Text()+`","name":"bash","input":{}}`,
			`"type":"input_json_delta","partial_json"`, `{"command":`+quote(command)+`}`)
	}
	send("message_delta", `,"delta":{"stop_reason":`+quote(cmp.Or(reason, "end_turn"))+`,"stop_sequence":null},"usage":{"output_tokens":0}`)
	send("message_stop", "")
}

func quote(text string) string {
	data, _ := json.Marshal(text) // a string can't fail
	return string(data)
}
