//go:build linux

// Claude-code is a harness that runs Claude Code in a waxvm session. It translates between waxvm's protocol, which is in
// docs/harness.md, and Claude Code's stream-json mode. The script build-disk puts both programs on a tool disk.
//
// Usage:
//
//	harness [--json] [ARGUMENT FOR CLAUDE...] --session-mode new|resume
//
// With --json, a turn's output is Claude Code's own lines of JSON.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
)

func main() {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	if err := run(os.Args[1:], interrupts); err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
}

func run(args []string, interrupts <-chan os.Signal) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	a := adapter{program: filepath.Join(filepath.Dir(self), "claude")}
	if len(args) > 0 && args[0] == "--json" {
		a.rawJSON, args = true, args[1:]
	}
	last := len(args) - 1
	if last < 1 || args[last-1] != "--session-mode" || args[last] != "new" && args[last] != "resume" {
		return errors.New("the arguments must end with --session-mode new or resume; name this program in waxvm create --harness")
	}
	a.args, a.resume = args[:last-1], args[last] == "resume"
	return a.serve(interrupts)
}
