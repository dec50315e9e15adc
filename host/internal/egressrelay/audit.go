//go:build linux

package egressrelay

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
)

// An AuditLog records a session's requests and denials. The relays of all the session's VMs share one.
type AuditLog struct {
	Dir    state.Dir
	Logger *slog.Logger // is warned if a line can't be written

	mu sync.Mutex
}

// write adds a line, with the time. It escapes and shortens the line, since a guest chose parts of it.
func (a *AuditLog) write(line string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	line = fmt.Sprintf("%s %.2048s", time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), printable.Line(line))
	if err := a.Dir.AuditLog().Append(line + "\n"); err != nil && !a.Dir.IsGone() {
		a.Logger.Warn("can't write the audit log", "error", err)
	}
}
