package linuxsignal

import (
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestNumbersAreLinuxs(t *testing.T) {
	for want := range syscall.Signal(32) {
		name := strings.TrimPrefix(unix.SignalName(want), "SIG") // empty for 0
		if got := Number(name); got != want {
			t.Errorf("%q is signal %d, want %d", name, got, want)
		}
	}
}
