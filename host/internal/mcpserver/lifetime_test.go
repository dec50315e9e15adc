package mcpserver

import (
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

func TestRestartIsToldOnce(t *testing.T) {
	bootedAt := func(second int64) *host.VM { return &host.VM{Booted: time.Unix(second, 0)} }
	var w restartDetector
	for i, step := range []struct {
		info host.Info
		want string
	}{
		{host.Info{VM: bootedAt(1)}, ""},
		{host.Info{State: host.Paused}, ""},
		{host.Info{VM: bootedAt(1)}, ""},
		{host.Info{VM: bootedAt(2)}, "files on its disk are kept"},
		{host.Info{VM: bootedAt(3), Crash: "it was killed"}, "crashed (it was killed)"},
		{host.Info{VM: bootedAt(3), Crash: "it was killed"}, ""},
	} {
		if got := w.note(step.info); !strings.Contains(got, step.want) || step.want == "" && got != "" {
			t.Errorf("result %d starts with %q, want %q", i, got, step.want)
		}
	}
}

func TestIdlingIsDescribedByTheSpec(t *testing.T) {
	for want, spec := range map[string]host.Spec{
		"After 1m0s without a call of a tool, the machine is paused": {IdleTimeout: time.Minute, OnIdle: host.Paused},
		"kills all background jobs":                                  {IdleTimeout: time.Minute, OnIdle: host.Asleep},
		"keep running between calls. The machine is shut down after": {IdleTimeout: -1, MaxAwake: time.Hour},
	} {
		if got := describeIdling(spec); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}
