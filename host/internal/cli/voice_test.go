package cli

import (
	"strings"
	"testing"
)

func TestVoice(t *testing.T) {
	const failure = "waxvm: bad \\x1b[2J session=\"a\" vm.pid=\"7\"\n"
	for quiet, want := range map[bool]string{false: "waxvm: slow\n" + failure, true: failure} {
		var said strings.Builder
		logger := (&voice{w: &said, quiet: quiet}).logger()
		logger.Info("routine")
		logger.Warn("slow")
		logger.With("session", "a").WithGroup("vm").Error("bad \x1b[2J", "pid", 7)
		if said.String() != want {
			t.Errorf("with quiet %v, said %q, want %q", quiet, said.String(), want)
		}
	}
}
