package cli

import (
	"math"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

func notifyOfResize(c chan<- os.Signal) { signal.Notify(c, unix.SIGWINCH) }

// signalNamed returns a guest's signal for a name such as SIGTERM, or 0.
func signalNamed(name string) syscall.Signal { return unix.SignalNum(name) }

// deliverPendingSignals returns once every signal that has been sent to waxvm, or to its process group,
// has reached the channels that wait for it. Each step flushes one stage of a signal's way there.
func deliverPendingSignals() {
	// The kernel signals a group's members one by one, under a lock that setpgid takes before it finds no such process.
	_ = unix.Setpgid(math.MaxInt32, 0)
	// The kernel hands out a process's signals lowest number first.
	echoSignal()
	// A thread does its part of this call only after it has left any signal handler.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_GETPID, 0, 0, 0)
	// The Go runtime passes signals on lowest number first, too.
	echoSignal()
}

// echoSignal sends waxvm a signal that has a high number and no other use, and waits until that arrives.
func echoSignal() {
	const marker = syscall.Signal(60)
	arrived := make(chan os.Signal, 1)
	signal.Notify(arrived, marker)
	defer signal.Stop(arrived)
	if unix.Kill(os.Getpid(), marker) == nil {
		<-arrived
	}
}
