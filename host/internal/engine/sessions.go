//go:build linux

package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/snapshot"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Session returns the session that has a name, even if it is damaged. The caller must call release when it is done with it.
func (e *Engine) Session(ctx context.Context, name string) (_ *session.Session, release func(), _ error) {
	if err := protocol.CheckName("session", name); err != nil {
		return nil, nil, err
	}
	for {
		s, release, err := e.registry.open(name)
		if err != nil {
			return nil, nil, err
		}
		exists, err := s.Exists(ctx)
		if exists && err == nil {
			return s, release, nil
		}
		release()
		if err != nil {
			return nil, nil, err
		}
		// The session has just been removed, and a new one may have its name.
	}
}

// Create makes a session, with a new disk or from a snapshot.
func (e *Engine) Create(ctx context.Context, request snapshot.NewSession) error {
	sessions := e.env.Store.Sessions
	return sessions.CreateOnce(ctx, request.Name, request.RequestID, func() error {
		if err := cmp.Or(sessions.CheckFree(request.Name), e.env.DiskBudget.Check(0)); err != nil {
			return err
		}
		if request.Spec.GetFrom() != "" || request.Inherit {
			return e.Snapshots.StartFrom(ctx, request)
		}
		record := state.Session{CreateRequest: request.RequestID}
		return e.env.Specs.Apply(ctx, &record, request.Spec, func() error {
			scratch, err := sessions.Scratch()
			if err != nil {
				return err
			}
			defer scratch.Discard()
			if err := scratch.FormatDisk(ctx, record.Disk); err != nil {
				return err
			}
			if err := spec.StoreSecrets(scratch, record, request.Spec); err != nil {
				return err
			}
			return sessions.Put(request.Name, scratch, record)
		})
	})
}

func (e *Engine) removeSession(name string) error {
	s, release, err := e.Session(e.Context(), name)
	if err != nil {
		return err
	}
	defer release()
	return s.Remove(e.Context())
}

// ListSessions describes a page of the sessions whose names come after a name. If labels is not empty, it leaves out
// the sessions that lack any of them. It returns the name after which the next page starts, or "" for the last page.
func (e *Engine) ListSessions(ctx context.Context, after string, labels map[string]string) (_ []*pb.Session, next string, _ error) {
	return listPage(e.env.Store.Sessions, after, func(name string) (*pb.Session, error) {
		info, err := e.describeSession(ctx, name)
		if isUnreadable(err) {
			info, err = &pb.Session{Name: name, State: pb.State_STATE_DAMAGED, Problem: err.Error()}, nil
		}
		if !hasLabels(info.GetSpec().GetLabels(), labels) {
			return nil, err
		}
		return info, err
	})
}

func (e *Engine) describeSession(ctx context.Context, name string) (*pb.Session, error) {
	s, release, err := e.Session(ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.Describe()
}

// isUnreadable reports whether an error concerns one entry's directory, which must not hide the other entries of a list.
func isUnreadable(err error) bool { return state.IsTransient(err) && !vmm.IsShortage(err) }

func hasLabels(labels, wanted map[string]string) bool {
	for key, want := range wanted {
		if value, ok := labels[key]; !ok || value != want {
			return false
		}
	}
	return true
}

// ListSnapshots is ListSessions for snapshots.
func (e *Engine) ListSnapshots(after string) (_ []*pb.Snapshot, next string, _ error) {
	return listPage(e.env.Store.Snapshots, after, func(name string) (*pb.Snapshot, error) {
		info, err := e.Snapshots.Describe(name)
		if isUnreadable(err) {
			return &pb.Snapshot{Name: name, Problem: err.Error()}, nil
		}
		return info, err
	})
}

// listPage describes the next page of a collection. It leaves out an entry that is described as nil, or has just been removed.
func listPage[T any](collection state.Collection, after string, describe func(name string) (*T, error)) (page []*T, next string, _ error) {
	const pageSize = 500
	names, err := collection.Names()
	if err != nil {
		return nil, "", err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name <= after })
	if len(names) > pageSize {
		names, next = names[:pageSize], names[pageSize-1]
	}
	for _, name := range names {
		described, err := describe(name)
		if err != nil && !errkind.NotFound.Matches(err) {
			return nil, "", err
		}
		if described != nil {
			page = append(page, described)
		}
	}
	return page, next, nil
}
