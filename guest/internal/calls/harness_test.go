//go:build linux

package calls

import "testing"

func TestKilledHarnessIsNotUsable(t *testing.T) {
	run := newHarnessRun(new(Server))
	if !run.Usable() {
		t.Error("a new run is not usable")
	}
	run.killAll()
	if run.Usable() {
		t.Error("a run that was killed, and has not exited yet, is usable")
	}
}
