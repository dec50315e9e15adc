//go:build linux

package simulation

import (
	"fmt"
	"slices"
	"sync"
)

// A model is what the clients have been told, and so what the host must keep true.
type model struct {
	mu        sync.Mutex
	current   map[string]*incarnation // by name
	commands  [][]string              // each lists the attempts to run one command, which must start at most once in all
	rollbacks map[string]int          // how many undos and restores are in progress, by name
	serial    int
}

// An incarnation is one session, from when its creation is acknowledged until its removal is first requested.
// An operation by name that outlasts it may have reached a later session, so the model draws nothing from that operation.
type incarnation struct {
	name  string
	id    string
	ended bool

	written        []string // the calls with an ID that have succeeded; each has made a file of that name
	mayHaveUndone  bool     // an undo or a restore has been requested of it, or of a session that it was copied from
	updatesAcked   int
	updatesStarted int
}

// unique returns a name that starts with prefix and has not been returned before.
func (m *model) unique(prefix string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.serial++
	return fmt.Sprint(prefix, m.serial)
}

// begin notes that a session exists, with what it has inherited from the session that it is a copy of, if any.
func (m *model) begin(name, id string, from incarnation) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current[name] = &incarnation{name: name, id: id, written: from.written, mayHaveUndone: from.mayHaveUndone || m.rollbacks[name] > 0}
}

// end notes that a session's removal is about to be requested.
func (m *model) end(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if in := m.current[name]; in != nil {
		in.ended = true
	}
}

// beginRollback notes that an undo or a restore is about to be requested of a name. Until end is called, that request
// can also reach a later session of the name.
func (m *model) beginRollback(name string) (end func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current[name].mayHaveUndone = true
	m.rollbacks[name]++
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.rollbacks[name]--
	}
}

// A view is an incarnation as it was when an operation began.
type view struct {
	incarnation
	live *incarnation
}

func (m *model) view(name string) view {
	m.mu.Lock()
	defer m.mu.Unlock()
	live := m.current[name]
	v := view{*live, live}
	v.written = slices.Clone(live.written)
	return v
}

// ifCurrent calls do with the model locked, if the view's session has lasted until now. It reports whether it did.
func (m *model) ifCurrent(v view, do func(*incarnation)) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v.live.ended {
		return false
	}
	if do != nil {
		do(v.live)
	}
	return true
}

// atMostOnce notes that, of all these attempts, at most one may start a command. It is checked at the end,
// because an attempt that was abandoned can still reach a guest later.
func (m *model) atMostOnce(attempts ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.commands = append(m.commands, attempts)
}

func (m *model) checkRuns(w *world) {
	for _, attempts := range m.commands {
		runs := 0
		for _, attempt := range attempts {
			runs += w.timesRun(attempt)
		}
		if runs > 1 {
			w.fail("the command of %q has run %d times", attempts, runs)
		}
	}
}
