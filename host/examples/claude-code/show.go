//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

// maxSummary is the most characters that are shown of a tool's argument or error.
const maxSummary = 200

// mainArguments are the arguments that best describe a tool call, the best first.
var mainArguments = []string{"command", "file_path", "notebook_path", "pattern", "url", "query", "skill", "description"}

// show prints what a person wants to see of an event: the model's text, a line for each tool call, and any trouble.
func show(e event) {
	switch e.Subtype {
	case "api_retry":
		fmt.Fprintf(os.Stderr, "The API request failed (%s). Retry %d of %d.\n", e.Error, e.Attempt, e.MaxRetries)
	case "informational":
		fmt.Fprintln(os.Stderr, e.Content)
	}
	indent := ""
	if e.ParentToolUseID != "" {
		indent = "  "
	}
	for _, b := range e.Message.Content {
		switch {
		case b.Type == "text" && e.Type == "assistant" && e.ParentToolUseID == "" && e.Error == "":
			showText(b.Text)
		case b.Type == "tool_use":
			fmt.Printf("%s* %s\n", indent, oneLine(b.Name+" "+mainArgument(b.Input)))
		case b.Type == "tool_result" && b.IsError:
			text, _ := b.Content.(string)
			fmt.Printf("%s  ! %s\n", indent, oneLine("failed: "+text))
		}
	}
}

// showText prints the model's text. It indents a line that waxvm would take for the end of the turn.
func showText(text string) {
	for line := range strings.Lines(text) {
		var fields struct{ Type string }
		if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), &fields) == nil && fields.Type == "done" {
			line = " " + line
		}
		fmt.Println(strings.TrimSuffix(line, "\n"))
	}
}

func mainArgument(input object) string {
	for _, name := range mainArguments {
		if value, ok := input[name].(string); ok {
			return value
		}
	}
	return ""
}

func oneLine(text string) string { return shorten(strings.Join(strings.Fields(text), " "), maxSummary) }

func shorten(text string, limit int) string {
	if characters := []rune(text); len(characters) > limit {
		return string(characters[:limit]) + "…"
	}
	return text
}
