package stderrlog

import (
	"strings"
	"testing"
)

func TestQuietHidesOnlyWarnings(t *testing.T) {
	const failure = "waxvm: bad \\x1b[2J session=\"a\" vm.pid=\"7\"\n"
	for quiet, want := range map[bool]string{false: "waxvm: slow\n" + failure, true: failure} {
		var printed strings.Builder
		logger := (&Logger{Out: &printed, Quiet: quiet}).Slog()
		logger.Info("routine")
		logger.Warn("slow")
		logger.With("session", "a").WithGroup("vm").Error("bad \x1b[2J", "pid", 7)
		if printed.String() != want {
			t.Errorf("with quiet %v, printed %q, want %q", quiet, printed.String(), want)
		}
	}
}
