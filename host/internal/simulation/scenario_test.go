//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// This file has the helpers of the scenarios: the tests that each check one behavior of a world, without random faults.

// settle is longer than the fakes take to start, save or stop a VM.
const settle = 500 * time.Millisecond

var (
	diskOnly   = host.SnapshotOptions{}
	withMemory = host.SnapshotOptions{WithMemory: true}
)

// scenario runs a test in a new world, in simulated time.
func scenario(t *testing.T, config engine.Config, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, 1, config)) })
}

// create makes a session. Unless the spec says otherwise, the session's VM is small.
func (w *world) create(name string, spec host.Spec) *host.Session {
	w.t.Helper()
	return w.createIn(w.client, name, spec)
}

func (w *world) createAwake(name string, spec host.Spec) *host.Session {
	w.t.Helper()
	s := w.create(name, spec)
	must(w.t, s.Wake(w.t.Context()))
	return s
}

// through returns the same session as another client sees it.
func (w *world) through(h *host.Host, s *host.Session) *host.Session {
	w.t.Helper()
	s, err := h.Session(w.t.Context(), s.Name())
	must(w.t, err)
	return s
}

// work returns a call that takes some time, and then creates a file. The world counts its starts under the file's name.
func (w *world) work(s *host.Session, file string, takes time.Duration) *host.Cmd {
	cmd := s.Command(w.t.Context(), "work", file, takes.String())
	cmd.Env = []string{file + "="}
	return cmd
}

func withID(cmd *host.Cmd) *host.Cmd {
	cmd.ID = cmd.Args[1]
	return cmd
}

func (w *world) wantRuns(file string, want int) {
	w.t.Helper()
	if got := w.timesRun(file + "="); got != want {
		w.t.Errorf("the call that writes %q started %d times, want %d", file, got, want)
	}
}

func (w *world) wantFiles(s *host.Session, want ...string) {
	w.t.Helper()
	output, err := s.Command(w.t.Context(), "ls").Output()
	must(w.t, err)
	wantEqual(w.t, "the files of "+s.Name(), string(output), strings.Join(want, "\n"))
}

func (w *world) update(s *host.Session, change func(*host.Spec)) {
	w.t.Helper()
	must(w.t, s.Update(w.t.Context(), change))
}

func (w *world) info(s *host.Session) host.Info {
	w.t.Helper()
	info, err := s.Info(w.t.Context())
	must(w.t, err)
	return info
}

func (w *world) wantState(s *host.Session, want host.State) {
	w.t.Helper()
	wantEqual(w.t, "the state of "+s.Name(), w.info(s).State, want)
}

// load returns the host's load once everything that takes no time has happened.
func (w *world) load() host.Load {
	w.t.Helper()
	synctest.Wait()
	load, err := w.client.Load(w.t.Context())
	must(w.t, err)
	return load
}

func (w *world) wantBoots(want int) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	wantEqual(w.t, "the number of VMs that have started", w.boots, want)
}

// takeEvents returns the events since it was last called, each as "SESSION KIND: REASON".
func (w *world) takeEvents() (lines []string) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range w.events {
		lines = append(lines, fmt.Sprintf("%s %s: %s", event.Session, event.Kind, event.Reason))
	}
	w.events = nil
	return lines
}

// wantEvents checks the beginning of each line that takeEvents returns.
func (w *world) wantEvents(want ...string) {
	w.t.Helper()
	if got := w.takeEvents(); !slices.EqualFunc(got, want, strings.HasPrefix) {
		w.t.Errorf("the events are %q, want %q", got, want)
	}
}

func (w *world) path(relative string) string { return filepath.Join(w.dir, relative) }

func (w *world) has(relative string) bool {
	_, err := os.Stat(w.path(relative))
	return err == nil
}

// wantEntries checks all that a directory holds, including any scratch directory.
func (w *world) wantEntries(dir string, want ...string) {
	w.t.Helper()
	entries, err := os.ReadDir(w.path(dir))
	must(w.t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	wantEqual(w.t, "the contents of "+dir, got, want)
}

// rewrite replaces a file in the state directory, and leaves any other link to that file as it is.
func (w *world) rewrite(relative string, change func([]byte) []byte) {
	w.t.Helper()
	path := w.path(relative)
	data, err := os.ReadFile(path)
	must(w.t, errors.Join(err, os.Remove(path)))
	must(w.t, os.WriteFile(path, change(data), 0o600))
}

// inBackground starts an operation, and returns the channel for its result.
func inBackground(ctx context.Context, do func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- do(ctx) }()
	return result
}

// errorOf returns the error of a call that has two results.
func errorOf[T any](_ T, err error) error { return err }

// wantError checks that an error has some words. Unless kind is nil, the error must also match it.
func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	lacks := func(word string) bool { return !strings.Contains(err.Error(), word) }
	if err == nil || kind != nil && !errors.Is(err, kind) || slices.ContainsFunc(words, lacks) {
		t.Errorf("the error is %.500v, want %v with %q", err, kind, words)
	}
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// wantTook checks that something has just ended, after the expected time and at most the fakes' own delays.
func wantTook(t *testing.T, what string, began time.Time, want time.Duration) {
	t.Helper()
	if took := time.Since(began); took < want || took > want+settle {
		t.Errorf("%s took %v, want %v", what, took, want)
	}
}
