//go:build linux

package vmm

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAdoptLeavesAVMThatItHasNoDescriptorsFor(t *testing.T) {
	running, _ := leaveRunning(t, ".")
	dir := running.dir

	// One free descriptor is enough to read the record, but not to open both a pidfd and the process's stat file.
	var limit unix.Rlimit
	free, err := unix.Dup(unix.Stderr)
	must(t, errors.Join(err, unix.Close(free), unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(free) + 1, Max: limit.Max}))
	_, shortage := Adopt(dir)
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))

	vm, err := Adopt(dir)
	if !errors.Is(shortage, unix.EMFILE) || vm == nil {
		t.Fatalf("got %v, and then %v, %v; want EMFILE, and then the VM", shortage, vm, err)
	}
	vm.Release()
}
