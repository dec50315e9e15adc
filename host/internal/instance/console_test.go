//go:build linux

package instance

import (
	"strings"
	"testing"
)

func TestLastLinesQuoteAPanicWithoutItsRegisters(t *testing.T) {
	console := "booting\n[ 0.4] Oops: general protection fault: 0000 [#1] SMP\n" + strings.Repeat("[ 0.4] RAX: 0000 RBX: 0000\n", 30) +
		"[ 0.5] Kernel panic - not syncing: Fatal exception\n[ 0.5] Kernel Offset: disabled\n"
	want := "; the console's last lines:\n  booting\n  [ 0.4] Oops: general protection fault: 0000 [#1] SMP\n  [ 0.5] Kernel panic - not syncing: Fatal exception"
	if got := lastLines([]byte(console)); got != want {
		t.Errorf("got %q", got)
	}
}
