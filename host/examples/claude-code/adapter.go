//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// maxError is the most characters of an error that a done line carries. The line itself is limited to 64 KiB.
const maxError = 4000

// An adapter runs turns on one Claude Code process. It outlives any failure of a turn or of that process,
// because waxvm kills all that a harness has left running, such as a dev server, when the harness exits.
type adapter struct {
	program string
	args    []string
	rawJSON bool
	resume  bool // whether there may be a conversation to continue

	claude *claude // nil until a message needs it
	turn   *turn   // nil between turns
}

// A turn lasts until Claude Code has finished with the message and all further input, and is idle. A result line is not
// enough: input that comes during a tool call shares the message's result, but other input gets a result of its own.
type turn struct {
	id          string
	pending     map[string]string // the messages that Claude Code has yet to finish, by UUID, with the text of any input
	interrupted bool
	failure     string
}

// A message is a line from waxvm. Its type is "input" if it adds to a running turn.
type message struct{ Type, ID, Text string }

// serve runs turns until stdin ends.
func (a *adapter) serve(interrupts <-chan os.Signal) error {
	messages, ended := make(chan message), make(chan error)
	go func() { ended <- readMessages(messages) }()
	for {
		var lines <-chan []byte
		if a.claude != nil {
			lines = a.claude.lines
		}
		select {
		case err := <-ended:
			return err
		case m := <-messages:
			a.deliver(m)
		case <-interrupts:
			if a.turn != nil {
				a.turn.interrupted = true
				a.claude.interrupt()
			}
		case line, open := <-lines:
			if open {
				a.handle(line)
			} else {
				a.fail(a.claude.exit.Error())
				a.claude = nil
			}
		}
		if a.turn != nil && (a.claude == nil || len(a.turn.pending) == 0 && !a.claude.busy) {
			a.endTurn()
		}
	}
}

func readMessages(messages chan<- message) error {
	in := json.NewDecoder(os.Stdin)
	for {
		var m message
		if err := in.Decode(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read a message: %w", err)
		}
		messages <- m
	}
}

// deliver gives a message to Claude Code, and first starts Claude Code if need be.
func (a *adapter) deliver(m message) {
	input := m.Text
	if m.Type != "input" {
		a.turn, input = &turn{id: m.ID, pending: map[string]string{}}, ""
	}
	if a.claude == nil {
		var err error
		if a.claude, err = startClaude(a.program, a.args, a.resume); err != nil {
			a.fail(err.Error())
			return
		}
		a.resume = true
	}
	if a.turn == nil || a.turn.interrupted {
		a.claude.note(m.Text) // the input is too late for its turn, so the model gets it with the next message
	} else {
		a.turn.pending[a.claude.ask(m.Text)] = input
	}
}

// handle takes one line of Claude Code's output.
func (a *adapter) handle(line []byte) {
	// A line of a type that the adapter doesn't use may have fields of other shapes. Those fields stay empty.
	var e event
	if err := json.Unmarshal(line, &e); err != nil && e.Type == "" {
		fmt.Fprintf(os.Stderr, "%s\n", line)
		return
	}
	if a.rawJSON {
		fmt.Printf("%s\n", line)
	} else if a.turn == nil || !a.turn.interrupted {
		show(e)
	}

	switch {
	case e.Subtype == "init" && !slices.Contains(e.Capabilities, "msg_lifecycle_v1"):
		a.fail("this version of Claude Code doesn't say when it has finished a message; run build-disk with its default version")
		a.claude.kill()
	case e.Subtype == "session_state_changed":
		a.claude.busy = e.State != "idle"
	case e.Type == "control_request":
		a.claude.decline(e.RequestID)
	case e.Type == "result" && e.failure() != "":
		a.fail(e.failure())
	case e.Type == "command_lifecycle" && a.turn != nil:
		if input := a.turn.pending[e.CommandUUID]; e.State == "queued" && input != "" && !a.rawJSON {
			fmt.Println(">", oneLine(input))
		} else if e.State != "queued" && e.State != "started" {
			delete(a.turn.pending, e.CommandUUID)
		}
	}
}

// fail makes the running turn fail when it ends. Between turns, it only logs the reason.
func (a *adapter) fail(why string) {
	if a.turn == nil {
		fmt.Fprintln(os.Stderr, why)
	} else {
		a.turn.failure = cmp.Or(a.turn.failure, why)
	}
}

func (a *adapter) endTurn() {
	done := map[string]string{"type": "done", "id": a.turn.id}
	if a.turn.failure != "" {
		done["error"] = shorten(a.turn.failure, maxError)
	}
	_ = json.NewEncoder(os.Stdout).Encode(done) // it fails only if waxvm has gone, and then stdin ends too
	a.turn = nil
}
