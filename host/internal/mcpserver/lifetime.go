package mcpserver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// describeIdling tells the model what happens to its background jobs when a session with this spec is idle.
func describeIdling(spec host.Spec) (text string) {
	switch {
	case spec.IdleTimeout < 0:
		text = "Background jobs keep running between calls."
	case spec.OnIdle == host.Paused:
		text = fmt.Sprintf("After %v without a call of a tool, the machine is paused. Background jobs then stand still, "+
			"and lose their network connections, until your next call resumes them. Check on a long job more often than that.", spec.IdleTimeout)
	default:
		text = fmt.Sprintf("After %v without a call of a tool, the machine is shut down, which kills all background jobs. "+
			"Check on a long job more often than that.", spec.IdleTimeout)
	}
	if spec.MaxAwake > 0 {
		text += fmt.Sprintf(" The machine is shut down after %v at a stretch, even if it is busy.", spec.MaxAwake)
	}
	return text
}

// A restartDetector notices that the session has had a cold boot between two tool results.
type restartDetector struct {
	mu     sync.Mutex
	booted time.Time // the VM's boot time at the last result; zero before the first
}

// check returns a line for the next result if the session has restarted since the last one.
func (d *restartDetector) check(ctx context.Context, session *host.Session) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	info, err := session.Info(ctx)
	if err != nil {
		return "" // a later result will report the restart
	}
	return d.note(info)
}

func (d *restartDetector) note(info host.Info) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if info.VM == nil || info.VM.Booted.Equal(d.booted) {
		return ""
	}
	first := d.booted.IsZero()
	d.booted = info.VM.Booted
	const restarted = "[the machine has restarted since the last result, so all earlier processes are gone, background jobs too; "
	switch {
	case first:
		return ""
	case info.Crash != "":
		return fmt.Sprintf(restarted+"it had crashed (%.200s), so what they were writing may be lost]\n", printable.Line(info.Crash))
	}
	return restarted + "the files on its disk are kept]\n"
}
