package cli

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
)

func TestAnEndlessListOfCallsIsRefused(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for want, call := range map[int]host.Call{1_000_001: {}, 257: {ID: long}, 256: {Args: []string{long}}, 129: {ID: long, Result: &host.Result{Reason: long}}} {
		count := 0
		_, err := collectCalls(func(yield func(host.Call, error) bool) {
			for count = 1; count <= want && yield(call, nil); {
				count++
			}
		})
		if err == nil || count != want {
			t.Errorf("got %v after %d calls, want a refusal after %d", err, count, want)
		}
	}
}

func TestAnEndlessListOfChangesIsRefused(t *testing.T) {
	long := &host.FileVersion{Path: strings.Repeat("x", 1<<19), Target: strings.Repeat("x", 1<<19)}
	for want, change := range map[int]host.Change{1_000_001: {}, 257: {New: long}, 129: {Old: long, New: long}} {
		count := 0
		_, err := collectChanges(func(yield func(host.Change, error) bool) {
			for count = 1; count <= want && yield(change, nil); {
				count++
			}
		})
		if err == nil || count != want {
			t.Errorf("got %v after %d changes, want a refusal after %d", err, count, want)
		}
	}
}

func TestCallsHaveAColumnForFilesOnlyIfNeeded(t *testing.T) {
	for want, call := range map[string]host.Call{
		"exit status 0  true\n":                     {Result: &host.Result{Outcome: host.Exited}},
		"  changed,overlapped,undone  true\n":       {Result: &host.Result{ChangedFiles: true, Overlapped: true, Undone: true}, HasCheckpoint: true},
		"  changed,dropped  undo '\\x1b[2J call'\n": {Result: &host.Result{ChangedFiles: true}, Undoes: "\x1b[2J call"},
	} {
		call.Args = []string{"true"}
		var table strings.Builder
		err := callListing.printTable(&table, []host.Call{call})
		if got := table.String(); err != nil || !strings.HasSuffix(got, want) || strings.Contains(got, "FILES") != call.Result.ChangedFiles {
			t.Errorf("got %v and\n%swant the ending %q", err, got, want)
		}
	}
}
