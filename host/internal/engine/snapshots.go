//go:build linux

package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxForks     = 64
	maxForebears = 1024
)

// CreateSnapshot implements SessionService.
func (e *Engine) CreateSnapshot(ctx context.Context, request *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	ctx, end, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	name, snapshots := request.GetName(), e.store.Snapshots
	return &pb.CreateSnapshotResponse{}, createOnce(snapshots, name, request.GetRequestId(), func() error {
		s, err := e.session(request.GetSession())
		if err = cmp.Or(err, snapshots.CheckFree(name)); err != nil {
			return err
		}
		return s.withCapture(ctx, request.GetWithMemory(), func(c capture) error {
			c.stored.From, c.stored.Created, c.stored.CreateRequest = s.name, time.Now().UTC(), request.GetRequestId()
			return snapshots.Put(name, c.dir, c.stored)
		})
	})
}

// ForkSession implements SessionService.
func (e *Engine) ForkSession(ctx context.Context, request *pb.ForkSessionRequest) (*pb.ForkSessionResponse, error) {
	ctx, end, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	names, requestID := request.GetCopies(), cmp.Or(request.GetRequestId(), rand.Text())
	if len(names) < 1 || len(names) > maxForks || len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names) {
		return nil, errkind.Invalid.Errorf("name 1 to %d new sessions, each of them once", maxForks)
	}
	return &pb.ForkSessionResponse{}, createOnce(e.store.Sessions, names[len(names)-1], requestID, func() error {
		s, err := e.session(request.GetName())
		for _, name := range names {
			err = cmp.Or(err, e.store.Sessions.CheckFree(name))
		}
		if err != nil {
			return err
		}
		return s.withCapture(ctx, request.GetWithMemory(), func(c capture) error {
			c.stored.From, c.stored.CreateRequest = "", requestID
			return e.fork(ctx, c, names)
		})
	})
}

// fork makes all its copies first, and then names all of them or none.
func (e *Engine) fork(ctx context.Context, c capture, names []string) error {
	copies := []capture{c}
	for range names[1:] {
		clone, err := c.clone(ctx, e)
		defer clone.dir.Discard()
		if err == nil {
			err = clone.dir.CopySecrets(c.dir, c.stored.Egress)
		}
		if err != nil {
			return err
		}
		copies = append(copies, clone)
	}
	return e.store.Sessions.Batch(c.stored.CreateRequest, func() error {
		for i, name := range names {
			if err := e.found(name, copies[i]); err != nil {
				return errors.Join(err, e.removeCopies(ctx, names[:i]))
			}
		}
		return nil
	})
}

// removeCopies undoes the part of a fork that had succeeded.
func (e *Engine) removeCopies(ctx context.Context, names []string) (all error) {
	for _, name := range names {
		_, err := e.RemoveSession(context.WithoutCancel(ctx), &pb.RemoveSessionRequest{Name: name})
		if errors.Is(err, errClosed) { // and so nothing can be using it
			err = e.store.Sessions.Remove(name)
		}
		all = errors.Join(all, err)
	}
	return all
}

// createFrom makes a session from the snapshot that its spec names.
func (e *Engine) createFrom(ctx context.Context, name string, spec *pb.Spec, requestID string) error {
	shelf := e.store.ShelfOf(spec.GetFrom())
	release, err := shelf.Hold(spec.GetFrom())
	if err != nil {
		return err
	}
	defer release()
	snapshot := capture{dir: shelf.Dir(spec.GetFrom())}
	if snapshot.stored, err = snapshot.dir.Load(); err != nil {
		return err
	}
	pins := e.store.Images.NewPins()
	defer pins.Release()
	digests, _ := snapshot.dir.Images()
	if err := pins.Digests(digests); err != nil {
		return err
	}
	before, stored := snapshot.stored, &snapshot.stored
	stored.From, stored.CreateRequest = spec.GetFrom(), requestID
	if err := e.applySpec(stored, spec); err != nil {
		return err
	}
	return e.withImages(ctx, stored, func() error {
		c, err := snapshot.clone(ctx, e)
		defer c.dir.Discard()
		if err == nil && spec.GetWithSecrets() {
			err = c.dir.CopySecrets(snapshot.dir, stored.Egress)
		}
		if err == nil {
			err = storeValues(c.dir, stored.Egress, spec)
		}
		if err == nil && !bootsAlike(before, *stored) {
			err = c.dir.DropMemory()
		}
		if err != nil {
			return err
		}
		return e.found(name, c)
	})
}

// bootsAlike reports whether two specs agree in all that takes a cold boot to change.
func bootsAlike(a, b state.Session) bool {
	return a.CPUs == b.CPUs && a.Memory == b.Memory && a.Disk == b.Disk && a.Init == b.Init &&
		slices.Equal(a.Tools, b.Tools) && slices.Equal(a.Harness, b.Harness)
}

// found makes a capture a session, with an identity of its own.
func (e *Engine) found(name string, c capture) error {
	if memory, err := c.dir.Memory(); state.IsTransient(err) {
		return err
	} else if err == nil {
		boot := memory.Boot
		if boot.ID, boot.Forebears = rand.Text(), append(boot.Forebears, boot.ID); len(boot.Forebears) > maxForebears {
			return errkind.Exhausted.Errorf(
				"this memory has been copied through %d generations, which is the limit; put its source to sleep first", maxForebears)
		}
		if err := c.dir.SetBoot(memory, boot); err != nil {
			return err
		}
	}
	c.stored.Created, c.stored.Revision = time.Now().UTC(), 1
	return e.store.Sessions.Put(name, c.dir, c.stored)
}

// GetSnapshot implements SessionService.
func (e *Engine) GetSnapshot(_ context.Context, request *pb.GetSnapshotRequest) (*pb.GetSnapshotResponse, error) {
	shelf := e.store.ShelfOf(request.GetName())
	release, err := shelf.Hold(request.GetName())
	if err != nil {
		return nil, err
	}
	defer release()
	snapshot, err := describeSnapshot(shelf, request.GetName())
	return &pb.GetSnapshotResponse{Snapshot: snapshot}, err
}

// ListSnapshots implements SessionService.
func (e *Engine) ListSnapshots(_ context.Context, request *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	shelf := e.store.Snapshots
	names, next, err := e.pageOf(shelf, request.GetAfter())
	page := &pb.ListSnapshotsResponse{Next: next}
	for _, name := range names {
		snapshot, err := describeSnapshot(shelf, name)
		if err != nil {
			return nil, err
		}
		if shelf.Dir(name).Exists() {
			page.Snapshots = append(page.Snapshots, snapshot)
		}
	}
	return page, err
}

func describeSnapshot(shelf state.Shelf, name string) (*pb.Snapshot, error) {
	info, dir := &pb.Snapshot{Name: name}, shelf.Dir(name)
	info.DiskBytes, info.MemoryBytes = dir.Size()
	stored, err := dir.Load()
	if err = cmp.Or(err, dir.CheckDisk()); vmm.IsShortage(err) {
		return nil, err
	} else if err != nil {
		info.Problem = err.Error()
		kind, _ := errkind.Of(err)
		info.ProblemKind = pb.ErrorKind(kind)
		return info, nil
	}
	info.Session, stored.From = stored.From, name
	info.Spec, info.Created = specOf(stored), timestamppb.New(stored.Created)
	return info, nil
}

// RemoveSnapshot implements SessionService.
func (e *Engine) RemoveSnapshot(_ context.Context, request *pb.RemoveSnapshotRequest) (*pb.RemoveSnapshotResponse, error) {
	if err := e.enter(); err != nil {
		return nil, err
	}
	defer e.work.Done()
	name, snapshots := request.GetName(), e.store.Snapshots
	if err := protocol.CheckName("snapshot", name); err != nil {
		return nil, err
	}
	if err := checkCreated(snapshots.Dir(name), request.GetCreated()); err != nil {
		return nil, err
	}
	defer e.sweepImages()
	return &pb.RemoveSnapshotResponse{}, snapshots.Remove(name)
}
