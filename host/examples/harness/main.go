// Harness is a small agent for a waxvm session: Claude with a bash tool. It runs inside the guest,
// where $ANTHROPIC_API_KEY holds a token that the gateway swaps for the real key.
// The protocol that it speaks is in docs/harness.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/anthropics/anthropic-sdk-go/v2"
)

func main() {
	mode := flag.String("session-mode", "new", "`new` or resume")
	model := flag.String("model", anthropic.ModelClaudeSonnet5_5, "the `model` to ask")
	path := flag.String("transcript", "/var/lib/harness/transcript.json", "the `file` that keeps the conversation")
	flag.Parse()

	a := agent{client: anthropic.NewClient(), model: *model, transcript: transcript{path: *path}}
	// Exiting is how a turn fails: its sender gets the error, and waxvm starts the harness again.
	if err := a.serve(context.Background(), *mode); err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
}

// serve takes a turn for each message on stdin.
func (a *agent) serve(ctx context.Context, mode string) error {
	if mode != "new" && mode != "resume" {
		return fmt.Errorf("--session-mode is %q; give new or resume", mode)
	}
	in := json.NewDecoder(os.Stdin)
	out := json.NewEncoder(os.Stdout)
	for {
		var message struct{ ID, Text string }
		if err := in.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// Load the transcript during a turn. Output between turns is discarded, so an error there would go unseen.
		if mode == "resume" && a.transcript.messages == nil {
			if err := a.transcript.load(); err != nil {
				return err
			}
		}
		if err := a.turn(ctx, message.Text); err != nil {
			return err
		}
		if err := out.Encode(map[string]string{"type": "done", "id": message.ID}); err != nil {
			return err
		}
	}
}
