//go:build linux

package machine

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"path"

	"github.com/waxvm/waxvm/guest/internal/checkpoints"
	"github.com/waxvm/waxvm/guest/internal/disks"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// openRecords opens the call records and the checkpoints. If the host asks for checkpoints, and the disk has no volume
// yet, it first converts the disk. A session that can't have its checkpoints boots without them.
func (m *machine) openRecords(limit int) (err error) {
	var noCheckpoints error
	if limit > 0 && !disks.HasVolume() {
		if noCheckpoints = disks.Convert(m.copyEntries); noCheckpoints != nil && disks.HasVolume() {
			return noCheckpoints
		}
	}
	if m.records, err = records.Open(disks.RecordsDir, disks.FileSystems()...); err != nil {
		return err
	}
	m.records.OnFailure = m.diskFailed
	switch {
	case limit == 0:
		m.checkpoints = checkpoints.None()
		return disks.DropSnapshots()
	case noCheckpoints == nil:
		m.checkpoints, noCheckpoints = checkpoints.Open(m.records, disks.Snapshots{}, limit, m.reports.Logf)
	}
	if noCheckpoints != nil {
		m.checkpoints = checkpoints.Failed(noCheckpoints)
		m.reports.Logf("the session has no checkpoints, since %v", noCheckpoints)
	}
	return nil
}

// copyEntries is a disks.CopyFunc.
func (m *machine) copyEntries(from, to string, names ...string) error {
	ignoreOutput := func(io.Reader) error { return nil }
	return m.namespaces.RunLayers(context.Background(), ignoreOutput, append([]string{"copy", from, to}, names...)...)
}

// settleUndo completes or deletes an undo that a crash has left staged. The records must not be open.
func settleUndo() error {
	return disks.SettleUndo(func(number uint64) (bool, error) {
		store, err := records.Open(disks.RecordsDir)
		if err != nil {
			return false, err
		}
		defer store.Close()
		committed, err := store.IsLastUndo(number)
		if errkind.Damaged.Matches(err) {
			return false, nil
		}
		return committed, err
	})
}

// checkpointService implements CheckpointService.
type checkpointService struct {
	pb.UnimplementedCheckpointServiceServer
	m *machine
}

func (s checkpointService) Diff(request *pb.DiffRequest, stream pb.CheckpointService_DiffServer) error {
	span, release, err := s.m.checkpoints.Span(request.GetId(), request.GetSince())
	if err != nil {
		return err
	}
	defer release()
	dir := cmp.Or(string(request.GetDir()), "/")
	if !path.IsAbs(dir) {
		dir = s.m.namespaces.Defaults().Dir + "/" + dir // not cleaned, since ".." may follow a link
	}
	return withKind("compare the files", s.m.diffs.Diff(stream.Context(), s.m.namespaces.RunLayers,
		wire.DiffRequest{Old: span.Old, New: span.New, Image: disks.PlainImageDir, Shared: span.Shared, Dir: dir, Contents: request.GetContents()},
		&pb.DiffSpan{Id: span.ID, Overlapped: span.Overlapped}, stream.Send))
}

func (s checkpointService) Undo(_ context.Context, request *pb.UndoRequest) (*pb.UndoResponse, error) {
	if err := rpc.CheckUndo(request); err != nil {
		return nil, err
	}
	m := s.m
	m.suspension.Lock()
	defer m.suspension.Unlock()
	m.undoing.Lock()
	defer m.undoing.Unlock()
	if m.suspension.suspended || m.stopping.Load() {
		return nil, errkind.Interrupted.Errorf("the session is being paused or put to sleep")
	}
	result, err := m.calls.Undo(request, m.applyUndo)
	return &pb.UndoResponse{CheckpointWarning: result.GetCheckpointWarning()}, err
}

// applyUndo commits an undo while the tenant has no namespaces, and then repeats the last steps of a boot.
func (m *machine) applyUndo(undo *checkpoints.Undo) (result *pb.Result, commitErr error) {
	err := m.namespaces.Restart(func() (err error) {
		result, commitErr = undo.Commit(func() {
			err = disks.RestageRoot(func() error { return disks.SettleUndo(m.records.IsLastUndo) })
		})
		return err
	})
	if err != nil { // the next boot settles the undo, and a repeat of the request then gets its result
		slog.Error("can't start the tenant again after an undo", "error", err)
		m.requestStop(0)
		return nil, errkind.Interrupted.Errorf("%v, since %v", tenantns.ErrStopped, err)
	}
	if err := m.egress.Renew(context.Background()); err != nil {
		slog.Error("can't apply the egress policy to the files of an undo", "error", err) // the host enforces it regardless
	}
	m.startServices()
	return result, withKind("undo the call", commitErr)
}

// withKind makes sure that an error has a kind, so that the host doesn't take it for a broken connection.
func withKind(doing string, err error) error {
	if _, hasKind := errkind.Of(err); err == nil || hasKind {
		return err
	}
	return errkind.Other.Errorf("the guest could not %s: %v", doing, err)
}
