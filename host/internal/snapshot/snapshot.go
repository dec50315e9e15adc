//go:build linux

// Package snapshot makes copies of sessions: snapshots, sessions that start from a snapshot, forks, exports and imports.
//
// Each copy is assembled in a scratch directory and then named in one rename, so a crash never leaves part of one.
package snapshot

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/quota"
	"github.com/waxvm/waxvm/host/internal/scratchvm"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxForks     = 64
	maxAncestors = 1024
)

// A Service makes the copies of one project.
type Service struct {
	Store *state.Store
	Specs spec.Resolver
	Disk  *admission.Disk
	Quota *quota.Quota
	// ScratchVMs takes the checkpoints out of copies.
	ScratchVMs scratchvm.Runner
	// RemoveSession removes a copy that a failed fork has made.
	RemoveSession func(name string) error
}

// A Source returns the session to copy. It is not called for a request that has taken effect already,
// so such a retry succeeds even if the session has been removed since.
type Source func() (*session.Session, error)

// Contents say what a snapshot or a fork takes, beside the session's files.
type Contents struct{ Memory, Checkpoints bool }

// A capture is a session as it was at one moment. It becomes a snapshot or a session when it is given a name.
type capture struct {
	dir    state.Dir // a scratch directory, or a snapshot's own
	record state.Session
}

// withCapture captures a session, and calls use with the result. It deletes the capture unless use has named it.
func (s *Service) withCapture(ctx context.Context, source *session.Session, with Contents, use func(capture) error) error {
	if err := s.Disk.Check(0); err != nil {
		return err
	}
	scratch, err := s.Store.Sessions.Scratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	pins := s.Store.Images.NewPins()
	defer pins.Release()
	record, err := source.Capture(ctx, scratch, with.Memory, pins)
	if err == nil && !with.Checkpoints {
		err = s.ScratchVMs.DropCheckpoints(ctx, scratch, record)
	}
	if err != nil {
		return err
	}
	record.Deadline = state.Deadline{}
	return use(capture{scratch, record})
}

// Create stores a snapshot of a session.
func (s *Service) Create(ctx context.Context, source Source, name string, with Contents, requestID string) error {
	snapshots := s.Store.Snapshots
	return snapshots.CreateOnce(ctx, name, requestID, func() error {
		original, err := source()
		if err = cmp.Or(err, snapshots.CheckFree(name)); err != nil {
			return err
		}
		record, err := original.Record()
		if err != nil {
			return err
		}
		size := original.DiskUsed()
		if with.Memory {
			size += record.Memory
		}
		claim, err := s.Quota.ClaimSnapshot(name, size)
		if err != nil {
			return err
		}
		defer claim.Release()
		return s.withCapture(ctx, original, with, func(c capture) error {
			disk, memory := c.dir.Size() // the guest may have written more since the claim
			if err := claim.Resize(disk + memory); err != nil {
				return err
			}
			c.record.From = original.Name()
			c.record.CreateRequest = requestID
			return snapshots.Put(name, c.dir, c.record)
		})
	})
}

// Describe reports on a snapshot.
func (s *Service) Describe(name string) (*pb.Snapshot, error) {
	snapshots := s.Store.FindSnapshot(name)
	release, err := snapshots.Hold(name)
	if err != nil {
		return nil, err
	}
	defer release()
	info, dir := &pb.Snapshot{Name: name}, snapshots.Dir(name)
	info.DiskBytes, info.MemoryBytes = dir.Size()
	record, err := dir.Load()
	if err = cmp.Or(err, dir.CheckDisk()); vmm.IsShortage(err) {
		return nil, err
	} else if err != nil {
		kind, _ := errkind.Of(err)
		info.Problem, info.ProblemKind = err.Error(), pb.ErrorKind(kind)
		return info, nil
	}
	info.Id = record.ID
	info.Created = timestamppb.New(record.Created)
	info.Session = record.From
	record.From = name // the spec is that of a session that starts from this snapshot
	info.Spec = spec.ToProto(record)
	return info, nil
}

// Remove deletes a snapshot. If id is not empty, the snapshot must have that ID.
func (s *Service) Remove(name, id string) error {
	if err := protocol.CheckName("snapshot", name); err != nil {
		return err
	}
	defer s.Store.SweepImages()
	defer s.Quota.RemovingSnapshot(name)()
	_, err := s.Store.Snapshots.Remove(name, id)
	return err
}
