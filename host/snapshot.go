package host

import (
	"context"
	"crypto/rand"
	"io"
	"time"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/transfer"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Snapshot is a frozen session, from which others start; see [Spec.From].
type Snapshot struct {
	Name    string
	ID      string // no other snapshot has it, even one that reuses the name
	Session string // the session that it was made from, which may be gone
	Created time.Time
	Spec    Spec  // the default spec of a session that starts from it
	Disk    int64 // how many bytes its disk takes on the host
	Memory  int64 // the same for its memory; zero if it has none
	Err     error // why it can't be used, if its state can't be read
}

// SnapshotOptions say how much of a session a snapshot or a fork takes.
type SnapshotOptions struct {
	// WithMemory copies the running processes too, and wakes a session that is asleep. The source is stopped
	// while it is copied, and the connections to and from its guest break. Its calls and their readers then continue.
	// Without WithMemory, only the source's writes wait, and the copy records its running calls as interrupted.
	WithMemory bool
	// WithCheckpoints copies the session's checkpoints too, and with them the files that its calls have deleted or overwritten.
	// Without it, the host takes them out of the copy in a VM, which waits for capacity as any other does.
	WithCheckpoints bool
}

// Snapshot freezes a copy of the session under a name, which has the form of a session's. The copy has its
// spec, its disk, its record of IDs and the values given to [Session.SetSecret].
// If a snapshot has the name, the error is [fs.ErrExist].
func (s *Session) Snapshot(ctx context.Context, name string, options SnapshotOptions) error {
	err := protocol.CheckName("snapshot", name)
	if err == nil {
		_, err = retry.Do(ctx, s.host.sessions.CreateSnapshot, &pb.CreateSnapshotRequest{
			Session: s.name, Name: name, WithMemory: options.WithMemory, WithCheckpoints: options.WithCheckpoints, RequestId: rand.Text(),
		})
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
	request := &pb.ForkSessionRequest{
		Name: s.name, Copies: names, WithMemory: options.WithMemory, WithCheckpoints: options.WithCheckpoints, RequestId: rand.Text(),
	}
	if _, err := retry.Do(ctx, s.host.sessions.ForkSession, request); err != nil {
		return nil, fail("fork", s.name, err)
	}
	return copies, nil
}

// Snapshot describes a snapshot. If there is none of that name, the error is [fs.ErrNotExist].
func (h *Host) Snapshot(ctx context.Context, name string) (Snapshot, error) {
	if err := protocol.CheckName("snapshot", name); err != nil {
		return Snapshot{}, fail("describe snapshot", "", err)
	}
	response, err := retry.Do(ctx, h.sessions.GetSnapshot, &pb.GetSnapshotRequest{Name: name})
	if err != nil {
		return Snapshot{}, fail("describe snapshot", "", err)
	}
	snapshot := snapshotOf(response.GetSnapshot())
	return snapshot, fail("describe snapshot", "", snapshot.Err)
}

// Snapshots describes every snapshot, in order of name. A damaged snapshot has its Err set.
func (h *Host) Snapshots(ctx context.Context) ([]Snapshot, error) {
	var all []Snapshot
	request := new(pb.ListSnapshotsRequest)
	for {
		page, err := retry.Do(ctx, h.sessions.ListSnapshots, request)
		if err != nil {
			return nil, fail("list snapshots", "", err)
		}
		for _, snapshot := range page.GetSnapshots() {
			all = append(all, snapshotOf(snapshot))
		}
		request.After = page.GetNext()
		if request.After == "" {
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
		err = retry.Remove(ctx, h.sessions.RemoveSnapshot, &pb.RemoveSnapshotRequest{Name: name, Id: found.GetSnapshot().GetId()})
	}
	return fail("remove snapshot", "", err)
}

func snapshotOf(s *pb.Snapshot) Snapshot {
	snapshot := Snapshot{Name: s.GetName(), ID: s.GetId(), Session: s.GetSession(), Spec: specOf(s.GetSpec()), Disk: s.GetDiskBytes(), Memory: s.GetMemoryBytes()}
	if s.GetProblem() != "" {
		snapshot.Err = hosterr.FromRPC(errkind.Kind(s.GetProblemKind()).Errorf("%s", s.GetProblem()))
	} else {
		snapshot.Created = s.GetCreated().AsTime()
	}
	return snapshot
}

// ExportOptions say how much of a session an export takes.
type ExportOptions struct {
	// WithoutImages only names the session's image and tool disks by digest, for a host that has them.
	WithoutImages bool
	// WithCheckpoints is as in [SnapshotOptions].
	WithCheckpoints bool
}

// Export writes the session's spec, disk and images as one stream, for [Host.Import]. The stream has checksums,
// and takes no space for zeros. It has no secret's value, no logs or usage, and no deleted file's contents.
//
// The session must be asleep, or else the error is [ErrLocked]. It can be used meanwhile, and the export
// still shows it as it was at the start. If the daemon restarts, the export continues, unless the session
// has changed since or its checkpoints are being left out: then the error is [ErrInterrupted].
func (s *Session) Export(ctx context.Context, w io.Writer, options ExportOptions) error {
	request := &pb.ExportRequest{Name: s.name, WithoutImages: options.WithoutImages, WithCheckpoints: options.WithCheckpoints}
	return fail("export", s.name, transfer.Export(ctx, s.host.conn, request, w))
}

// Import makes a sleeping session of what [Session.Export] wrote. If the export is damaged or truncated, the error
// is [ErrDamaged] and nothing of it is kept. The export's spec is trusted as the operator's own, including its egress policy.
//
// If the daemon restarts before it has made the session, the import starts again, provided that r is an [io.Seeker].
// Otherwise the error is [ErrInterrupted], and nothing is kept.
func (h *Host) Import(ctx context.Context, name string, r io.Reader) (*Session, error) {
	err := protocol.CheckName("session", name)
	if err == nil {
		err = transfer.Import(ctx, h.conn, name, r)
	}
	if err != nil {
		return nil, fail("import", name, err)
	}
	return &Session{host: h, name: name}, nil
}
