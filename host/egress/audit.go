package egress

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// An auditEntry collects the audit line of one request, or of one connection that is passed through.
type auditEntry struct {
	subject        string
	status         int
	sent, received atomic.Int64           // bytes of body, as the guest sees it
	secrets        atomic.Pointer[string] // which tokens were swapped or skipped
	problem        string
}

// entryKey is the context key for a request's auditEntry.
type entryKey struct{}

func (e *auditEntry) String() string {
	var line strings.Builder
	line.WriteString(e.subject)
	if e.status != 0 {
		fmt.Fprintf(&line, " %d", e.status)
	}
	fmt.Fprintf(&line, " sent=%d received=%d", e.sent.Load(), e.received.Load())
	if secrets := e.secrets.Load(); secrets != nil {
		line.WriteString(*secrets)
	}
	if e.problem != "" {
		fmt.Fprintf(&line, " %s", e.problem)
	}
	return line.String()
}

// auditRefusal logs the refusal of a whole connection.
func (l *link) auditRefusal(r *refusal) {
	l.Audit(fmt.Sprintf("%s://%s refused: %s", l.scheme(), l.target(), r.reason))
}
