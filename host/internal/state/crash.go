//go:build linux

package state

import (
	"os"
	"path/filepath"
)

// The note of a crash lies in the session's directory until the next VM starts. It then moves to that VM's directory,
// and so goes when that VM does.
const crashName = "crash"

// NoteCrash records how the session's VM has ended unasked.
func (d Dir) NoteCrash(how string) error {
	return os.WriteFile(filepath.Join(string(d), crashName), []byte(how), 0o600)
}

// Crash returns how the last VM of a session that has none crashed, or "" if it did not.
// If no host saw that happen, the disk still shows it.
func (d Dir) Crash() string {
	how, _ := os.ReadFile(filepath.Join(string(d), crashName))
	if len(how) == 0 && d.DiskIsMounted() {
		return "the VM ended without shutting down, as when it is killed or its host goes down"
	}
	return string(how)
}

// PassCrash hands the note of a crash, which may be "", to the VM that has just started.
func (d Dir) PassCrash(how string) error {
	if how == "" {
		return nil
	}
	if err := Dir(d.VM()).NoteCrash(how); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(string(d), crashName))
}

// CrashBeforeVM returns what PassCrash gave the running VM.
func (d Dir) CrashBeforeVM() string { return Dir(d.VM()).Crash() }
