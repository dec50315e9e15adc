//go:build linux

package state

import "path/filepath"

// A crash note says how a session's last VM crashed. The note is in the session's directory until the next
// VM starts. It then moves to that VM's directory, and is deleted along with that directory.
const crashName = "crash"

// NoteCrash records how the session's VM crashed.
func (d Dir) NoteCrash(how string) error { return d.fs.WriteFile(d.join(crashName), []byte(how)) }

// Crash returns how the last VM of a sleeping session crashed, or "" if the VM shut down in order.
// If no host saw the crash, there is no note. A disk that is still marked as mounted then reveals the crash.
func (d Dir) Crash() string {
	if how, _ := d.fs.ReadFile(d.join(crashName)); len(how) > 0 {
		return string(how)
	}
	if mounted, _ := d.DiskIsMounted(); mounted {
		return "the VM ended without shutting down, as when it is killed or its host goes down"
	}
	return ""
}

// MoveCrashToVM puts the crash note in the directory of the VM that has just started.
func (d Dir) MoveCrashToVM(how string) error {
	if err := d.fs.WriteFile(filepath.Join(d.VM(), crashName), []byte(how)); err != nil {
		return err
	}
	return d.fs.RemoveAll(d.join(crashName))
}

// CrashBeforeVM returns the note that MoveCrashToVM gave the running VM, or "".
func (d Dir) CrashBeforeVM() string {
	how, _ := d.fs.ReadFile(filepath.Join(d.VM(), crashName))
	return string(how)
}
