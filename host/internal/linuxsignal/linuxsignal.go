// Package linuxsignal names a guest's signals. Their numbers are Linux's, whatever system the client runs on.
package linuxsignal

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// names are in order from signal 1.
var names = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

// Number returns the signal with a name such as TERM, or 0 if there is none.
func Number(name string) syscall.Signal { return syscall.Signal(1 + slices.Index(names, name)) }

// Name returns a signal's name, such as TERM, or "" if it has none, as a real-time signal doesn't.
func Name(signal syscall.Signal) string {
	if signal < 1 || int(signal) > len(names) {
		return ""
	}
	return names[signal-1]
}

// Describe is like [syscall.Signal.String]. On other systems than Linux, where that method would describe
// the wrong signal, it returns a name such as SIGTERM.
func Describe(signal syscall.Signal) string {
	if runtime.GOOS == "linux" {
		return signal.String()
	}
	if name := Name(signal); name != "" {
		return "SIG" + name
	}
	return "signal " + strconv.Itoa(int(signal))
}
