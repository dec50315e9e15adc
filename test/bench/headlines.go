package main

import (
	"fmt"
	"strings"
)

// headlines are the comparisons that the page shows first, each with the names of its time and its ratio.
var headlines = []struct{ what, time, ratio, baseline string }{
	{"A new session, to its first result", "start_ms", "start_vs_floor", "a do-nothing boot"},
	{"A sleeping session", "wake_ms", "wake_vs_floor", "a do-nothing boot"},
	{"A new session with `--warm`", "warm_ms", "warm_vs_floor", "a do-nothing boot"},
	{"A paused session", "restore_ms", "restore_vs_cold", "a session's true boot"},
	{"A call", "call_ms", "call_vs_floor", "a bare fork and exec"},
	{"20,000 small files, up and down", "tree_ms", "tree_vs_tar", "`tar` through a call"},
	{"A writer's stall in a fork of 1 GB", "fork_stall_1g_ms", "fork_stall_vs_fork", "the whole fork"},
}

// headlineTable returns a Markdown table of the headlines that were measured.
func (r *report) headlineTable() string {
	var text strings.Builder
	text.WriteString("| | Time | Ratio | To |\n|---|---:|---:|---|\n")
	for _, h := range headlines {
		took, hasTime := r.median(h.time)
		ratio, hasRatio := r.median(h.ratio)
		if hasTime && hasRatio {
			fmt.Fprintf(&text, "| %s | %s ms | %.2f | %s |\n", h.what, rounded(took), ratio, h.baseline)
		}
	}
	return text.String()
}
