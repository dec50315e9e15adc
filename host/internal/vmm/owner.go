//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// A directoryID identifies a directory until the host restarts. A renamed directory keeps its ID, and a copy gets another.
type directoryID struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
}

func directoryIDOf(path string) (directoryID, error) {
	var info syscall.Stat_t
	if err := syscall.Stat(path, &info); err != nil {
		return directoryID{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return directoryID{info.Dev, info.Ino}, nil
}

// isCopy reports whether the VM's directory is a copy of the one in which the VM was started.
// A copy's record names the original's processes and cgroup, which must be left alone.
func (vm *VM) isCopy() (bool, error) {
	if vm.Directory == (directoryID{}) {
		return vm.vmmWorksElsewhere()
	}
	here, err := directoryIDOf(vm.dir)
	return here != vm.Directory, err
}

// vmmWorksElsewhere reports whether the VMM's working directory is outside the VM's directory.
// It identifies a copy when the record has no directoryID, as in the first release's records.
// A VMM works in its VM's directory or, if it is jailed, in a directory below that one.
func (vm *VM) vmmWorksElsewhere() (bool, error) {
	if len(vm.processes) == 0 || vm.processes[0].processID != vm.Processes[0] {
		return false, nil // the VMM is gone, so there is nothing to harm
	}
	workDir, err := directoryIDOf(fmt.Sprintf("/proc/%d/cwd", vm.PID()))
	if errors.Is(err, fs.ErrNotExist) || vm.processes[0].exited() {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("can't tell whether process %d is the VM of %s (%w); "+
			"run waxvm as the user and group that started it, or delete that directory if it is a copy", vm.PID(), vm.dir, err)
	}
	elsewhere := true
	err = fs.WalkDir(os.DirFS(vm.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		id, err := directoryIDOf(vm.Path(name))
		if id == workDir {
			elsewhere = false
			return fs.SkipAll
		}
		return err
	})
	return elsewhere, err
}
