//go:build linux && slow

package seal

import (
	"os"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowHostileGuestMeetsEveryLimit(t *testing.T) {
	t.Parallel()
	config := host.Config{Dir: rig.StateDir(t), BootTimeout: 20 * time.Second, SleepGrace: -1}
	s := hostileSession(t, config)
	_, err := s.Command(rig.Context(t), "endless").Output()
	rig.WantKind(t, err, host.ErrExhausted, "256 MiB")

	_ = s.Command(rig.Context(t), "console").Run()
	rig.PollUntil(t, "the console's log is trimmed", func() bool {
		info, err := os.Stat(rig.SessionPath(config.Dir, s.Name(), "console.log"))
		return err == nil && info.Size() >= 1<<20 && info.Size() <= 2<<20
	})

	rig.WantWords(t, s.Pause(rig.Context(t)), "was not saved within")
	rig.WantWords(t, s.Sleep(rig.Context(t)), "did not shut down within")
	rig.WantState(t, s, host.Asleep)

	noise := s.Command(rig.Context(t), "noise")
	rig.WantEnding(t, noise, noise.Run(), rig.Interrupted)
	rig.AwaitAsleep(t, s)
}
