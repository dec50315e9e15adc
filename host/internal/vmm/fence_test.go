//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// startWithDisk starts a stand-in for a VMM, which has a disk as its stdin and then runs a script. There, $0 is the disk's path.
func startWithDisk(t *testing.T, script string) (_ *VM, disk *os.File) {
	t.Helper()
	output, console, err := os.Pipe()
	must(t, err)
	defer output.Close()
	defer console.Close()
	disk, err = os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	t.Cleanup(func() { disk.Close() })
	vm, err := Launch(Machine{Dir: t.TempDir(), Console: console, Lock: disk}, Info{},
		Program{Args: []string{"/bin/sh", "-c", script + " && echo && exec sleep 1000", disk.Name()}})
	must(t, err)
	t.Cleanup(func() {
		vm.Kill()
		<-vm.Done()
	})
	_, err = output.Read(make([]byte, 1))
	must(t, err)
	return vm, disk
}

func TestFenceLocksTheVMMsOwnDescriptors(t *testing.T) {
	must(t, CheckFence())
	vm, disk := startWithDisk(t, `exec 4<>"$0" 5<>"$0" 6<>other`)
	must(t, vm.FenceDisk(disk.Name()))
	for fd, want := range map[int]bool{unix.Stdin: false, 4: true, 5: true, 6: false} {
		info, err := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", vm.PID(), fd))
		must(t, err)
		if strings.Contains(string(info), "FLOCK") != want {
			t.Errorf("descriptor %d has\n%swant a lock: %t", fd, info, want)
		}
	}

	lockAlone := func() error { return unix.Flock(int(disk.Fd()), unix.LOCK_EX|unix.LOCK_NB) }
	if err := lockAlone(); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("locking the disk while the VMM runs: got %v", err)
	}
	vm.Kill()
	<-vm.Done()
	must(t, lockAlone())
}

func TestFenceFailsUntilTheVMMHasOpenedTheDisk(t *testing.T) {
	vm, disk := startWithDisk(t, "true")
	if err := vm.FenceDisk(disk.Name()); err == nil {
		t.Error("a VMM that has the disk only as its stdin counts as fenced")
	}
}
