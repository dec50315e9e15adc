//go:build linux

package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/waxvm/waxvm/host/internal/quota"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Fork makes new sessions from one moment of a session: all of them, or none.
func (s *Service) Fork(ctx context.Context, by spec.Author, source Source, names []string, with Contents, requestID string) error {
	distinct := slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) < 1 || len(names) > maxForks || len(distinct) < len(names) {
		return errkind.Invalid.Errorf("name 1 to %d new sessions, each of them once", maxForks)
	}
	requestID = cmp.Or(requestID, rand.Text()) // it also tells which copies to remove after a failure
	return s.Store.Sessions.CreateOnce(ctx, names[len(names)-1], requestID, func() error {
		original, err := source()
		for _, name := range names {
			err = cmp.Or(err, s.Store.Sessions.CheckFree(name))
		}
		if err != nil {
			return err
		}
		record, err := original.Record()
		if err != nil {
			return err
		}
		claim, err := s.Quota.ClaimSessions(record, names...)
		if err != nil {
			return err
		}
		defer claim.Release()
		return s.withCapture(ctx, original, with, func(c capture) (err error) {
			if c.record.Egress, err = s.Specs.AuthorizeCopy(by, c.record.Egress); err != nil {
				return err
			}
			if err := claim.Resize(quota.SessionSize(c.record)); err != nil { // an update may have come since the claim
				return err
			}
			c.record.From = ""
			c.record.CreateRequest = requestID
			return s.putForks(ctx, c, names)
		})
	})
}

// putForks makes all the copies first, since that is the slow part and may fail, and only then names them.
func (s *Service) putForks(ctx context.Context, first capture, names []string) error {
	copies := []capture{first}
	for range names[1:] {
		scratch, err := s.Store.Sessions.Scratch()
		if err != nil {
			return err
		}
		defer scratch.Discard()
		if err := s.copyInto(ctx, scratch, first.dir, true); err != nil {
			return err
		}
		if err := scratch.CopySecrets(first.dir, first.record.Egress); err != nil {
			return err
		}
		copies = append(copies, capture{scratch, first.record})
	}
	put := func() error {
		for i, name := range names {
			if err := s.putSession(name, copies[i], nil); err != nil {
				return err
			}
		}
		return nil
	}
	return s.Store.Sessions.Batch(first.record.CreateRequest, names, put, s.RemoveSession)
}

// A NewSession is a request for a session.
type NewSession struct {
	Name      string
	Spec      *pb.Spec // its field From names the snapshot to start from, if any
	RequestID string
	By        spec.Author
	Throwaway bool // the session is removed once no request has named it for a while

	// Inherit makes the snapshot's spec supply the defaults, except for the fields that KeepEmpty names.
	Inherit   bool
	KeepEmpty []string
}

// StartFrom creates a session from a snapshot. The session is paused if it can use the snapshot's memory, and otherwise asleep.
func (s *Service) StartFrom(ctx context.Context, request NewSession) error {
	from := request.Spec.GetFrom()
	snapshots := s.Store.FindSnapshot(from)
	release, err := snapshots.Hold(from)
	if err != nil {
		return err
	}
	defer release()
	snapshot := capture{dir: snapshots.Dir(from)}
	if snapshot.record, err = snapshot.dir.Load(); err != nil {
		return err
	}

	// The images must outlast the snapshot, which can be removed as soon as the session exists.
	pins := s.Store.Images.NewPins()
	defer pins.Release()
	digests, err := snapshot.dir.Images()
	if err = cmp.Or(err, pins.Digests(digests)); err != nil {
		return err
	}

	requested := request.Spec
	if request.Inherit {
		requested = spec.Inherit(requested, snapshot.record, request.KeepEmpty)
	}
	record := snapshot.record
	record.From = from
	record.Egress = state.Egress{KeyRules: record.KeyRules} // the request's policy is new to this session, even where it repeats the snapshot's
	return s.Assemble(ctx, request, &record, requested, func(scratch state.Dir) (err error) {
		if err := s.copyInto(ctx, scratch, snapshot.dir, !spec.NeedsColdBoot(snapshot.record, record)); err != nil {
			return err
		}
		var seeds []string // those that the session doesn't get as its own
		if requested.GetWithSecrets() {
			err = scratch.CopySecrets(snapshot.dir, record.Egress)
		} else {
			seeds, err = snapshot.seeds()
		}
		if err != nil {
			return err
		}
		if err := spec.StoreSecrets(scratch, record, requested); err != nil {
			return err
		}
		return s.putSession(request.Name, capture{scratch, record}, seeds)
	})
}

// Assemble applies a spec to the record of a new session, and claims room for that session.
// It then calls put, which must fill a scratch directory and make the session of it.
func (s *Service) Assemble(ctx context.Context, request NewSession, record *state.Session, requested *pb.Spec, put func(scratch state.Dir) error) error {
	record.CreateRequest = request.RequestID
	return s.Specs.Apply(ctx, request.By, record, requested, func() error {
		claim, err := s.Quota.ClaimSessions(*record, request.Name)
		if err != nil {
			return err
		}
		defer claim.Release()
		scratch, err := s.Store.Sessions.Scratch()
		if err != nil {
			return err
		}
		defer scratch.Discard()
		if request.Throwaway {
			if err := scratch.MarkThrowaway(); err != nil {
				return err
			}
		}
		return put(scratch)
	})
}

// seeds returns the seeds of the capture's stable tokens.
func (c capture) seeds() (seeds []string, _ error) {
	for _, secret := range c.record.Secrets {
		seed, err := c.dir.Seed(secret.Name)
		if err != nil {
			return nil, err
		}
		if seed != "" {
			seeds = append(seeds, seed)
		}
	}
	return seeds, nil
}

// copyInto gives a scratch directory a copy of a capture's disk. With withMemory, it also shares the capture's memory, if there is any.
func (s *Service) copyInto(ctx context.Context, scratch, from state.Dir, withMemory bool) error {
	if err := scratch.CopyDisk(ctx, from, s.Disk.Reserve); err != nil || !withMemory {
		return err
	}
	if hasMemory, err := from.HasMemory(); !hasMemory {
		return err
	}
	return scratch.ShareMemory(from)
}

// putSession makes a session of a capture. Any memory gets a boot ID of its own, from which the session's tokens derive.
// The processes in that memory may hold tokens that derive from seeds, so those count among the boot's ancestors.
func (s *Service) putSession(name string, c capture, seeds []string) error {
	memory, err := c.dir.Memory()
	if state.IsTransient(err) {
		return err
	}
	if err == nil {
		boot := memory.Boot
		boot.Ancestors = slices.Concat(boot.Ancestors, seeds, []string{boot.ID})
		boot.ID = rand.Text()
		if len(boot.Ancestors) > maxAncestors {
			return errkind.Exhausted.Errorf(
				"this memory has been copied through %d generations, which is the limit; put its source to sleep first", maxAncestors)
		}
		if err := c.dir.SetBoot(memory, boot); err != nil {
			return err
		}
	}
	c.record.Revision = 1
	return s.Store.Sessions.Put(name, c.dir, c.record)
}
