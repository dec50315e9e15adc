package interrupt

import (
	"math"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// flushSignals returns once every signal already sent to waxvm, or to its process group, has reached
// the channels that signal.Notify registered. A signal passes four stages, and each step below waits out one.
func flushSignals() {
	// The kernel holds a lock while it signals a group's members one by one. This call takes that lock, and then fails.
	_ = unix.Setpgid(math.MaxInt32, 0)
	// The kernel delivers a process's pending signals lowest number first, so the marker arrives after them.
	roundTripSignal()
	// Each thread makes this system call only after it has returned from any signal handler.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_GETPID, 0, 0, 0)
	// The Go runtime also sends signals to their channels lowest number first.
	roundTripSignal()
}

// roundTripSignal sends waxvm a marker, a signal with a high number and no other use, and waits for it to arrive.
func roundTripSignal() {
	const marker = syscall.Signal(60)
	arrived := make(chan os.Signal, 1)
	signal.Notify(arrived, marker)
	defer signal.Stop(arrived)
	if unix.Kill(os.Getpid(), marker) == nil {
		<-arrived
	}
}
