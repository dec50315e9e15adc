package mcpserver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// describeIdling tells the model what becomes of its background jobs, by the session's spec.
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

// A bootWatch notices that the session has booted anew between two results.
type bootWatch struct {
	mu     sync.Mutex
	booted time.Time // as of the last result; zero before the first
}

// check returns a line for the next result if the session has restarted since the last one.
func (w *bootWatch) check(ctx context.Context, session *host.Session) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	info, err := session.Info(ctx)
	if err != nil {
		return "" // a later result will tell
	}
	return w.note(info)
}

func (w *bootWatch) note(info host.Info) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if info.VM == nil || info.VM.Booted.Equal(w.booted) {
		return ""
	}
	first := w.booted.IsZero()
	w.booted = info.VM.Booted
	const restarted = "[the machine has restarted since the last result, so all earlier processes are gone, background jobs too; "
	switch {
	case first:
		return ""
	case info.Crash != "":
		return fmt.Sprintf(restarted+"it had crashed (%.200s), so what they were writing may be lost]\n", printable.Line(info.Crash))
	}
	return restarted + "the files on its disk are kept]\n"
}
