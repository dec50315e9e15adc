//go:build linux

package calls

import "testing"

func TestKilledHarnessIsNotUsable(t *testing.T) {
	run := harnessRun{newCall(nil, key{})}
	if !run.Usable() {
		t.Error("a new run is not usable")
	}
	run.Kill()
	if run.Usable() {
		t.Error("a run that was killed, and has not exited yet, is usable")
	}
}
