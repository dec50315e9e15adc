// Harness is a small agent for a waxvm session: Claude with a bash tool. It runs inside the guest,
// where $ANTHROPIC_API_KEY holds a token that the gateway swaps for the real key.
// The protocol that it speaks is in docs/harness.md.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
)

func main() {
	mode := flag.String("session-mode", "new", "`new` or resume")
	model := flag.String("model", anthropic.ModelClaudeSonnet5_5, "the `model` to ask")
	path := flag.String("transcript", "/var/lib/harness/transcript.json", "the `file` that keeps the conversation")
	flag.Parse()
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // between turns, an interrupt does nothing

	a := agent{client: anthropic.NewClient(), model: *model, transcript: transcript{path: *path}, messages: make(chan message, 16)}
	switch *mode {
	case "new":
		os.Remove(*path)
	case "resume":
	default:
		log.Fatalf("--session-mode is %q; give new or resume", *mode)
	}
	go readMessages(a.messages)
	a.serve()
}

// A message is a line from waxvm. Its type is "input" if it adds to a running turn.
type message struct{ Type, ID, Text string }

// serve takes a turn for each message, until stdin ends.
func (a *agent) serve() {
	var texts []string
	for m := range a.messages {
		texts = append(texts, m.Text)
		if m.Type == "input" {
			continue // it came too late for its turn, so it goes with the next message
		}
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		done := map[string]string{"type": "done", "id": m.ID}
		if err := a.turn(ctx, strings.Join(texts, "\n\n")); err != nil && ctx.Err() == nil {
			done["error"] = fmt.Sprintf("%.4000s", err)
		}
		stop()
		texts = nil
		_ = json.NewEncoder(os.Stdout).Encode(done) // it fails only if waxvm has gone, and then stdin ends too
	}
}

func readMessages(messages chan<- message) {
	defer close(messages)
	in := json.NewDecoder(os.Stdin)
	for {
		var m message
		if in.Decode(&m) != nil {
			return
		}
		messages <- m
		if m.Type == "input" {
			fmt.Println(">", m.Text)
		}
	}
}
