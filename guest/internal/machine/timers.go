//go:build linux

package machine

import (
	"os"
	"strconv"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// setTimerSlack gives each of the init's threads wire.TimerSlack. New threads and processes inherit it.
func setTimerSlack() error {
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		_ = sysfile.Write("/proc/"+thread.Name()+"/timerslack_ns", strconv.Itoa(wire.TimerSlack)) // the thread may have exited
	}
	return err
}
