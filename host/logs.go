package host

import (
	"context"
	"iter"
	"unicode/utf8"

	"github.com/waxvm/waxvm/host/internal/eventstream"
	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Logs are what a session has logged, over all its boots.
type Logs struct {
	// Console is the last MiB from the guest's kernel and init, and from its VMM.
	// It is untrusted, and may hold terminal escapes.
	Console []byte

	// Audit has a line for each request to the outside and each denial. The last 1 to 2 MiB are kept.
	Audit []byte

	// Activity has a line for the start and the end of each call with an ID, service and turn. It also has what the
	// harness prints between turns, and the last words of a service that fails. At least the last 256 KiB are kept.
	Activity []byte
}

// Logs returns the session's logs without waking it.
func (s *Session) Logs(ctx context.Context) (Logs, error) {
	response, err := retry.Do(ctx, s.host.sessions.GetLogs, &pb.GetLogsRequest{Name: s.name})
	return Logs{Console: response.GetConsole(), Audit: response.GetAudit(), Activity: response.GetActivity()}, fail("read the logs of", s.name, err)
}

// LogActivity adds a line to [Logs.Activity] without waking the session. The log keeps the line's first 2048 characters.
func (s *Session) LogActivity(ctx context.Context, line string) error {
	const enough = 2048 * utf8.UTFMax
	_, err := retry.Do(ctx, s.host.sessions.LogActivity, &pb.LogActivityRequest{Name: s.name, Line: []byte(line[:min(len(line), enough)])})
	return fail("write to the log of", s.name, err)
}

// FollowActivity yields the lines of [Logs.Activity], and then each new line, without their line breaks. It neither
// wakes the session nor keeps it awake, and continues across sleep.
// It also continues after a lost connection, and neither skips nor repeats a line.
//
// An error ends the sequence: when ctx ends, the session is removed, the host is closed or stays away, or the caller falls far behind.
func (s *Session) FollowActivity(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := eventstream.FollowActivity(ctx, s.host.sessions, s.name, func(line string) bool { return yield(line, nil) })
		if err != nil {
			yield("", fail("follow the log of", s.name, err))
		}
	}
}
