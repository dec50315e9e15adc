package standin

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A conversation is the body of a request.
type conversation struct {
	Stream   bool
	Messages []struct {
		Role    string
		Content content
	}
}

// content is a list of blocks. In JSON, it may also be a string.
type content []block

func (c *content) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*c = content{{Type: "text", Text: text}}
		return nil
	}
	return json.Unmarshal(data, (*[]block)(c))
}

type block struct {
	Type, Text, ID string
	ToolUseID      string `json:"tool_use_id"`
	Content        content
}

// A history is what the stand-in makes of a conversation.
type history struct {
	said, replied []string // as in a Request
	endsInResult  bool     // whether the last of said is a tool's result
	lastMessage   string   // the user's
	repliesSince  int      // how often the model has replied since that message
}

// read leaves out what Claude Code itself tells the model. Like the real API, it requires each tool call to be answered
// in the next message.
func (c conversation) read() (h history, _ error) {
	var unanswered []string
	for _, message := range c.Messages {
		if message.Role == "system" {
			continue
		} else if message.Role == "assistant" {
			h.repliesSince++
		}
		due := unanswered
		unanswered = nil
		for _, b := range message.Content {
			switch {
			case b.Type == "tool_use":
				unanswered = append(unanswered, b.ID)
			case b.Type == "tool_result" && slices.Contains(due, b.ToolUseID) && len(b.Content) > 0:
				due = slices.DeleteFunc(due, func(id string) bool { return id == b.ToolUseID })
				h.said, h.endsInResult = append(h.said, b.Content[0].Text), true
			case b.Type != "text" || b.Text == "":
				return h, fmt.Errorf("a %q block is empty or out of place", b.Type)
			case message.Role == "assistant":
				h.replied = append(h.replied, b.Text)
			case !strings.HasPrefix(b.Text, "<system-reminder>"):
				h.said, h.endsInResult = append(h.said, b.Text), false
				h.lastMessage, h.repliesSince = b.Text, 0
			}
		}
		unanswered = append(unanswered, due...)
		if len(due) > 0 {
			break
		}
	}
	if len(unanswered) > 0 {
		return h, fmt.Errorf("the tool call %s has no result", unanswered[0])
	}
	if len(h.said) == 0 || !c.Stream {
		return h, errors.New("give a message, and ask for a stream")
	}
	return h, nil
}
