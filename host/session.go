package host

import (
	"context"
	"crypto/rand"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Session is a name, a [Spec] and a writable disk. Any use of its guest wakes it, and it sleeps
// again when idle. It is safe for concurrent use, and needs no closing.
type Session struct {
	host *Host
	name string
	user string // see As
}

// Name returns the session's name.
func (s *Session) Name() string { return s.name }

// Info describes the session without waking it.
func (s *Session) Info(ctx context.Context) (Info, error) {
	session, err := s.get(ctx)
	if err != nil {
		return Info{}, fail("describe", s.name, err)
	}
	return infoOf(session), nil
}

func (s *Session) get(ctx context.Context) (*pb.Session, error) {
	if err := protocol.CheckName("session", s.name); err != nil {
		return nil, err
	}
	response, err := retry.Do(ctx, s.host.sessions.GetSession, &pb.GetSessionRequest{Name: s.name})
	if session := response.GetSession(); session.GetState() == pb.State_STATE_DAMAGED {
		return nil, errkind.Kind(session.GetProblemKind()).Errorf("%s", session.GetProblem())
	}
	return response.GetSession(), err
}

// Update changes the session's spec, all but its image, without waking it. Its time limits, labels
// and egress change at once, and the rest at the next cold boot. If another update comes between reading the spec
// and storing it, change is called again.
func (s *Session) Update(ctx context.Context, change func(*Spec)) error {
	for {
		session, err := s.get(ctx)
		if err != nil {
			return fail("update", s.name, err)
		}
		spec := specOf(session.GetSpec())
		if spec.Labels == nil {
			spec.Labels = map[string]string{}
		}
		if spec.ConnectTo == nil {
			spec.ConnectTo = map[string]string{}
		}
		change(&spec)
		if err := spec.checkText(); err != nil {
			return fail("update", s.name, err)
		}
		response, err := retry.Do(ctx, s.host.sessions.UpdateSession,
			&pb.UpdateSessionRequest{Name: s.name, Spec: spec.proto(), Revision: session.GetRevision(), RequestId: rand.Text()})
		if err != nil || !response.GetStale() {
			return fail("update", s.name, err)
		}
	}
}

// Wake boots or resumes the session now, so that its next use needn't wait.
func (s *Session) Wake(ctx context.Context) error {
	_, err := retry.Do(ctx, s.host.sessions.WakeSession, &pb.WakeSessionRequest{Name: s.name})
	return fail("wake", s.name, err)
}

// Sleep ends the session's processes, by SIGTERM and then SIGKILL, and returns once its disk is flushed
// and its VM is gone. Running calls are interrupted, in a paused session too. A reader of a call with an ID
// that has not had its result by then wakes the session again, to read the rest from the call's record.
// If the VM crashes meanwhile, the session is asleep all the same, and [Info.Crash] says so.
// Sleep waits for a boot or a copy that is under way. Once it has begun, it goes on even if ctx ends.
func (s *Session) Sleep(ctx context.Context) error {
	_, err := retry.Do(ctx, s.host.sessions.SleepSession, &pb.SleepSessionRequest{Name: s.name})
	return fail("sleep", s.name, err)
}

// Pause saves the session's memory and ends its VM. Its next use lets every process carry on, with the clock
// put right. Attached calls and followers wait for that, and resume it themselves only to send input.
// Connections to and from the guest break. A session that is asleep stays so.
//
// If the host's disk has no room for that, the session sleeps instead, and the error is [ErrLowDisk].
// After any other failure it is still awake. Like Sleep, it goes on once it has begun.
func (s *Session) Pause(ctx context.Context) error {
	_, err := retry.Do(ctx, s.host.sessions.PauseSession, &pb.PauseSessionRequest{Name: s.name})
	return fail("pause", s.name, err)
}

// Logs are what a session has logged, over all its boots.
type Logs struct {
	// Console is the last MiB from the guest's kernel and init, and from its VMM.
	// It is untrusted, and may hold terminal escapes.
	Console []byte

	// Audit has a line for each request to the outside and each denial. The last 1 to 2 MiB are kept.
	Audit []byte
}

// Logs returns the session's logs without waking it.
func (s *Session) Logs(ctx context.Context) (Logs, error) {
	response, err := retry.Do(ctx, s.host.sessions.GetLogs, &pb.GetLogsRequest{Name: s.name})
	return Logs{Console: response.GetConsole(), Audit: response.GetAudit()}, fail("read the logs of", s.name, err)
}
