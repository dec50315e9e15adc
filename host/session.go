package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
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

	privileged bool // see Privileged
}

// Create makes a session, which boots when it is first used.
// Its name must match [a-z0-9][a-z0-9._-]{0,62}. If the name is taken, the error is [fs.ErrExist].
func (h *Host) Create(ctx context.Context, name string, spec Spec) (*Session, error) {
	return h.create(ctx, name, spec, false)
}

// CreateThrowaway is [Host.Create] for a session that must not outlive its client. The session gets a random name.
// Remove it when you are done. Otherwise the host removes it, 10 minutes after ctx ends, the Host is closed or the link is lost.
func (h *Host) CreateThrowaway(ctx context.Context, spec Spec) (*Session, error) {
	s, err := h.create(ctx, "throwaway-"+strings.ToLower(rand.Text()[:12]), spec, true)
	if err == nil {
		go s.keepAlive(ctx)
	}
	return s, err
}

// keepAlive names the session to the host now and then, until ctx ends or the session is gone.
func (s *Session) keepAlive(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.host.conn.Closed():
			return
		case <-time.After(protocol.ThrowawayLifetime / 10):
		}
		if _, err := s.get(ctx); errkind.NotFound.Matches(err) {
			return
		}
	}
}

func (h *Host) create(ctx context.Context, name string, spec Spec, throwaway bool) (*Session, error) {
	err := cmp.Or(protocol.CheckName("session", name), spec.checkUTF8())
	switch {
	case err != nil:
	case spec.From == "":
		_, err = retry.Do(ctx, h.sessions.CreateSession,
			&pb.CreateSessionRequest{Name: name, Spec: spec.proto(), RequestId: rand.Text(), Throwaway: throwaway})
	default:
		_, err = retry.Do(ctx, h.sessions.CreateSessionFromSnapshot,
			&pb.CreateSessionFromSnapshotRequest{Name: name, Spec: spec.proto(), EmptyFields: spec.emptyFields(), RequestId: rand.Text(), Throwaway: throwaway})
	}
	if err != nil {
		return nil, fail("create", name, err)
	}
	s := &Session{host: h, name: name}
	if err := s.checkStored(ctx, spec); err != nil {
		return nil, errors.Join(fail("create", name, err), h.Remove(context.WithoutCancel(ctx), name))
	}
	return s, nil
}

// checkStored returns an error if the spec sets fields that the daemon has dropped, because it is too old to know them.
func (s *Session) checkStored(ctx context.Context, spec Spec) error {
	if !spec.needsRecentDaemon() {
		return nil
	}
	stored, err := s.get(ctx)
	if err == nil && !specOf(stored.GetSpec()).needsRecentDaemon() {
		err = errors.New("the daemon is older than its client, and knows no containers, no deadline, no default variables, user or directory, and no token's prefix or stable; restart it")
	}
	return err
}

// Session returns a session without waking it. If there is none, the error is [fs.ErrNotExist].
// If its state can't be read, the error is [ErrDamaged] or [ErrNewerFormat]; [Host.Remove] still works.
func (h *Host) Session(ctx context.Context, name string) (*Session, error) {
	s, _, err := h.SessionInfo(ctx, name)
	return s, err
}

// SessionInfo is [Host.Session] and [Session.Info] in one request.
func (h *Host) SessionInfo(ctx context.Context, name string) (*Session, Info, error) {
	s := &Session{host: h, name: name}
	session, err := s.get(ctx)
	if err != nil {
		return nil, Info{}, fail("open", name, err)
	}
	return s, infoOf(session), nil
}

// List describes every session, in order of name, and wakes none. A damaged session has its Err set.
func (h *Host) List(ctx context.Context) ([]Info, error) { return h.ListByLabel(ctx, nil) }

// ListByLabel is [Host.List] for the sessions that have all of these labels, with these values.
// A session whose spec can't be read has no labels.
func (h *Host) ListByLabel(ctx context.Context, labels map[string]string) ([]Info, error) {
	if err := (Spec{Labels: labels}).checkUTF8(); err != nil {
		return nil, fail("list sessions", "", err)
	}
	return h.list(ctx, &pb.ListSessionsRequest{Labels: labels})
}

// ListOutdated is [Host.List] for the sessions whose image's name now belongs to another image.
// [Session.MoveToImage] brings such a session up to date.
func (h *Host) ListOutdated(ctx context.Context) ([]Info, error) {
	return h.list(ctx, &pb.ListSessionsRequest{OnlyOutdated: true})
}

func (h *Host) list(ctx context.Context, request *pb.ListSessionsRequest) ([]Info, error) {
	var all []Info
	for {
		page, err := retry.Do(ctx, h.sessions.ListSessions, request)
		switch {
		case err != nil:
		case len(request.GetLabels()) > 0 && !page.GetFiltered():
			err = errors.New("the daemon is older than its client, and can't list by label; restart it")
		case request.GetOnlyOutdated() && !page.GetOnlyOutdated():
			err = errors.New("the daemon is older than its client, and can't tell which sessions are outdated; restart it")
		}
		if err != nil {
			return nil, fail("list sessions", "", err)
		}
		for _, session := range page.GetSessions() {
			all = append(all, infoOf(session))
		}
		request.After = page.GetNext()
		if request.After == "" {
			return all, nil
		}
	}
}

// Remove kills a session's VM, if it has one, and deletes its disk and everything else that it stored.
// Its snapshots stay; [Snapshot.Session] tells which they are. Once Remove has begun, it finishes even if ctx ends.
func (h *Host) Remove(ctx context.Context, name string) error {
	if err := protocol.CheckName("session", name); err != nil {
		return fail("remove", name, err)
	}
	// With the ID, a retry can't remove a later session that has the same name.
	found, err := retry.Do(ctx, h.sessions.GetSession, &pb.GetSessionRequest{Name: name})
	if err == nil {
		err = retry.Remove(route.WithSessionID(ctx, found.GetSession().GetId()), h.sessions.RemoveSession, &pb.RemoveSessionRequest{Name: name})
	}
	return fail("remove", name, err)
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

// Update changes the session's spec without waking it. Only [Session.MoveToImage] changes the image. The time limits,
// labels, egress policy and the defaults of new calls change at once, and the rest at the next cold boot. If another update comes
// between reading the spec and storing it, change is called again.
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
		if err := spec.checkUTF8(); err != nil {
			return fail("update", s.name, err)
		}
		response, err := retry.Do(route.WithSessionID(ctx, session.GetId()), s.host.sessions.UpdateSession,
			&pb.UpdateSessionRequest{Name: s.name, Spec: spec.proto(), Revision: session.GetRevision(), RequestId: rand.Text()})
		if err != nil {
			return fail("update", s.name, err)
		}
		if !response.GetStale() {
			return fail("update", s.name, s.checkStored(ctx, spec))
		}
	}
}

// Wake boots or resumes the session now, so that its next use needn't wait.
func (s *Session) Wake(ctx context.Context) error {
	_, err := retry.Do(ctx, s.host.sessions.WakeSession, &pb.WakeSessionRequest{Name: s.name})
	return fail("wake", s.name, err)
}

// Sleep ends the session's processes, by SIGTERM and then SIGKILL, and returns once its disk is flushed
// and its VM is gone. Running calls are interrupted, in a paused session too. If a call has an ID
// and its reader has not had the result by then, that reader wakes the session again to read the call's record.
// If the VM crashes meanwhile, the session is asleep all the same, and [Info.Crash] says so.
// Sleep first waits for any boot or copy in progress. Once it has begun, it finishes even if ctx ends.
func (s *Session) Sleep(ctx context.Context) error {
	_, err := retry.Do(ctx, s.host.sessions.SleepSession, &pb.SleepSessionRequest{Name: s.name})
	return fail("sleep", s.name, err)
}

// Pause saves the session's memory and ends its VM. At the session's next use, every process continues, with
// the clock corrected. Attached calls and followers wait for that use, unless they have input to send.
// Connections to and from the guest break. A session that is asleep stays so.
//
// If the host's disk has no space for the memory, the session sleeps instead, and the error is [ErrLowDisk].
// After any other failure it is still awake. Like Sleep, Pause finishes once it has begun.
func (s *Session) Pause(ctx context.Context) error {
	_, err := retry.Do(ctx, s.host.sessions.PauseSession, &pb.PauseSessionRequest{Name: s.name, RequestId: rand.Text()})
	return fail("pause", s.name, err)
}

// SetSecret stores a value of up to 16 KiB for one of the spec's secrets, in a file on the host that only
// its owner can read. It is deleted with the session, or when the spec no longer names the secret.
//
// The value goes only to the hosts that the secret has now. If the secret gains hosts, set its value again.
func (s *Session) SetSecret(ctx context.Context, name, value string) error {
	_, err := retry.Do(ctx, s.host.sessions.SetSecret, &pb.SetSecretRequest{Session: s.name, Name: name, Value: []byte(value)})
	return fail("set a secret of", s.name, err)
}
