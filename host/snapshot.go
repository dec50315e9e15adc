package host

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Snapshot is a frozen session, from which others start; see [Spec.From].
type Snapshot struct {
	Name    string
	Session string // the one that it was made from, which may be gone
	Created time.Time
	Spec    Spec  // that of a session that starts from it
	Disk    int64 // how many bytes its disk takes on the host
	Memory  int64 // the same for its memory; zero if it has none
	Err     error // why it can't be used, if its state can't be read
}

// SnapshotOptions say how much of a session a snapshot or a fork takes.
type SnapshotOptions struct {
	// WithMemory copies the running processes too, and wakes a session that is asleep. The source stands still
	// while it is copied, and the connections to and from its guest break. Its calls carry on, and so do their
	// readers. Otherwise only its writes wait, and in the copy its running calls are interrupted.
	WithMemory bool
}

// Snapshot freezes a copy of the session under a name, which has the form of a session's. The copy has its
// spec, its disk, its record of IDs and the values given to [Session.SetSecret].
// If a snapshot has the name, the error is [fs.ErrExist].
func (s *Session) Snapshot(ctx context.Context, name string, options SnapshotOptions) error {
	err := protocol.CheckName("snapshot", name)
	if err == nil {
		_, err = retry.Do(ctx, s.host.sessions.CreateSnapshot,
			&pb.CreateSnapshotRequest{Session: s.name, Name: name, WithMemory: options.WithMemory, RequestId: rand.Text()})
	}
	return fail("snapshot", s.name, err)
}

// Fork makes up to 64 new sessions from one moment of this one, as a snapshot would: all of them, or none.
// Each is a machine of its own, with its own disk, random state, host name and tokens.
func (s *Session) Fork(ctx context.Context, options SnapshotOptions, names ...string) ([]*Session, error) {
	var copies []*Session
	for _, name := range names {
		if err := protocol.CheckName("session", name); err != nil {
			return nil, fail("fork", s.name, err)
		}
		copies = append(copies, &Session{host: s.host, name: name})
	}
	request := &pb.ForkSessionRequest{Name: s.name, Copies: names, WithMemory: options.WithMemory, RequestId: rand.Text()}
	if _, err := retry.Do(ctx, s.host.sessions.ForkSession, request); err != nil {
		return nil, fail("fork", s.name, err)
	}
	return copies, nil
}

// Snapshot describes a snapshot. If there is none of that name, the error is [fs.ErrNotExist].
func (h *Host) Snapshot(ctx context.Context, name string) (Snapshot, error) {
	snapshot, err := h.snapshot(ctx, name)
	return snapshot, fail("describe snapshot", "", err)
}

func (h *Host) snapshot(ctx context.Context, name string) (Snapshot, error) {
	if err := protocol.CheckName("snapshot", name); err != nil {
		return Snapshot{}, err
	}
	response, err := retry.Do(ctx, h.sessions.GetSnapshot, &pb.GetSnapshotRequest{Name: name})
	if err != nil {
		return Snapshot{}, err
	}
	snapshot := snapshotOf(response.GetSnapshot())
	return snapshot, snapshot.Err
}

// Snapshots describes every snapshot, in order of name. One that is damaged has its Err set.
func (h *Host) Snapshots(ctx context.Context) ([]Snapshot, error) {
	var all []Snapshot
	for request := new(pb.ListSnapshotsRequest); ; {
		page, err := retry.Do(ctx, h.sessions.ListSnapshots, request)
		if err != nil {
			return nil, fail("list snapshots", "", err)
		}
		for _, snapshot := range page.GetSnapshots() {
			all = append(all, snapshotOf(snapshot))
		}
		if request.After = page.GetNext(); request.After == "" {
			return all, nil
		}
	}
}

// RemoveSnapshot deletes a snapshot, which does no harm to the sessions that came from it.
func (h *Host) RemoveSnapshot(ctx context.Context, name string) error {
	if err := protocol.CheckName("snapshot", name); err != nil {
		return fail("remove snapshot", "", err)
	}
	found, err := retry.Do(ctx, h.sessions.GetSnapshot, &pb.GetSnapshotRequest{Name: name})
	if err == nil {
		err = retry.Remove(ctx, h.sessions.RemoveSnapshot, &pb.RemoveSnapshotRequest{Name: name, Created: found.GetSnapshot().GetCreated()})
	}
	return fail("remove snapshot", "", err)
}

func snapshotOf(s *pb.Snapshot) Snapshot {
	snapshot := Snapshot{Name: s.GetName(), Session: s.GetSession(), Spec: specOf(s.GetSpec()), Disk: s.GetDiskBytes(), Memory: s.GetMemoryBytes()}
	if s.GetProblem() != "" {
		snapshot.Err = hosterr.FromRPC(errkind.Kind(s.GetProblemKind()).Errorf("%s", s.GetProblem()))
	} else {
		snapshot.Created = s.GetCreated().AsTime()
	}
	return snapshot
}
