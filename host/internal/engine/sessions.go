//go:build linux

package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/snapshot"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Dir returns the directory of a session with a valid name.
func (p *Project) Dir(name string) state.Dir { return p.env.Store.Sessions.Dir(name) }

// Session returns the session that has a name, even if it is damaged. The caller must call release when it is done with it.
func (p *Project) Session(ctx context.Context, name string) (_ *session.Session, release func(), _ error) {
	if err := protocol.CheckName("session", name); err != nil {
		return nil, nil, err
	}
	for {
		s, release, err := p.registry.open(ctx, name)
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

// View is Session for a caller that only describes the session or reads its logs. In a fleet, it leaves the session to any node.
func (p *Project) View(ctx context.Context, name string) (_ *session.Session, release func(), _ error) {
	if !p.env.Store.IsShared() {
		return p.Session(ctx, name)
	}
	if err := protocol.CheckName("session", name); err != nil {
		return nil, nil, err
	}
	if s, release := p.registry.find(name); s != nil {
		return s, release, nil
	}
	s, err := session.Open(p.env, name, nil)
	return s, func() {}, err
}

// Create makes a session, with a new disk or from a snapshot.
func (p *Project) Create(ctx context.Context, request snapshot.NewSession) error {
	sessions := p.env.Store.Sessions
	return sessions.CreateOnce(ctx, request.Name, request.RequestID, func() error {
		if err := cmp.Or(sessions.CheckFree(request.Name), p.env.DiskBudget.Check(0)); err != nil {
			return err
		}
		create := p.createEmpty
		if request.Spec.GetFrom() != "" || request.Inherit {
			create = p.Snapshots.StartFrom
		}
		if request.Throwaway { // even a create that fails can leave a session
			defer p.expireIfThrowaway(request.Name)
			defer func() { p.Dir(request.Name).SetThrowawayUsed(time.Now()) }()
		}
		if request.Spec.GetRemoveAtDeadline() {
			defer p.expireIfDeadline(request.Name)
		}
		return create(ctx, request)
	})
}

func (p *Project) createEmpty(ctx context.Context, request snapshot.NewSession) error {
	var record state.Session
	return p.Snapshots.Assemble(ctx, request, &record, request.Spec, func(scratch state.Dir) error {
		if err := scratch.FormatDisk(ctx, record.Disk); err != nil {
			return err
		}
		if err := spec.StoreSecrets(scratch, record, request.Spec); err != nil {
			return err
		}
		return p.env.Store.Sessions.Put(request.Name, scratch, record)
	})
}

func (p *Project) removeSession(name string) error {
	s, release, err := p.Session(p.engine.Context(), name)
	if err != nil {
		return err
	}
	defer release()
	return s.Remove(p.engine.Context())
}

// A Filter picks sessions. The zero Filter picks all.
type Filter struct {
	After    string                 // only the names that come after this one
	Labels   map[string]string      // only the sessions that have all of these
	Outdated bool                   // only the sessions whose image's name now belongs to another image
	Name     func(name string) bool // if set, only the names for which it returns true
}

// ListSessions describes a page of sessions. It returns the name after which the next page starts, or "" for the last page.
func (p *Project) ListSessions(ctx context.Context, filter Filter) (_ []*pb.Session, next string, _ error) {
	skip := func(name string) bool { return name <= filter.After || filter.Name != nil && !filter.Name(name) }
	var named sync.Map
	return listPage(p.env.Store, p.env.Store.Sessions, skip, func(name string) (*pb.Session, error) {
		info, err := p.describeSession(ctx, name)
		if isUnreadable(err) {
			info, err = &pb.Session{Name: name, State: pb.State_STATE_DAMAGED, Problem: err.Error()}, nil
		}
		p.markIfOutdated(info, &named)
		if !hasLabels(info.GetSpec().GetLabels(), filter.Labels) || filter.Outdated && !info.GetOutdated() {
			return nil, err
		}
		return info, err
	})
}

// markIfOutdated marks a session whose image's name now belongs to another image. The map remembers the digest of each
// name that has been looked up.
func (p *Project) markIfOutdated(info *pb.Session, named *sync.Map) {
	name := info.GetSpec().GetImage()
	if name == "" {
		return
	}
	digest, known := named.Load(name)
	if !known {
		digest = p.env.Specs.NamedImage(name)
		named.Store(name, digest)
	}
	info.Outdated = digest != "" && digest != info.GetImageDigest()
}

func (p *Project) describeSession(ctx context.Context, name string) (*pb.Session, error) {
	s, release, err := p.View(ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.Describe()
}

// DescribeImage adds the settings of a session's image to its description. Any damage to the image is reported when the session boots.
func (p *Project) DescribeImage(info *pb.Session) {
	image, _ := p.Images().Check(info.GetImageDigest())
	info.HasDisplay = slices.ContainsFunc(image.Env, func(entry string) bool { return strings.HasPrefix(entry, "DISPLAY=") })
	info.ImageDir = image.WorkingDir
	p.markIfOutdated(info, new(sync.Map))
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
func (p *Project) ListSnapshots(after string) (_ []*pb.Snapshot, next string, _ error) {
	return listPage(p.env.Store, p.env.Store.Snapshots, func(name string) bool { return name <= after }, func(name string) (*pb.Snapshot, error) {
		info, err := p.Snapshots.Describe(name)
		if isUnreadable(err) {
			return &pb.Snapshot{Name: name, Problem: err.Error()}, nil
		}
		return info, err
	})
}

// listPage describes the first page of a collection's entries that are not skipped.
// It leaves out an entry that is described as nil, or has just been removed.
func listPage[T any, P interface {
	*T
	proto.Message
}](store *state.Store, collection state.Collection, skip func(name string) bool, describe func(name string) (P, error)) (page []P, next string, _ error) {
	const maxEntries, maxBytes = 500, 1 << 20
	names, err := collection.Names()
	if err != nil {
		return nil, "", err
	}
	names = slices.DeleteFunc(names, skip)
	atOnce := store.LooksAtOnce()
	for i, size := 0, 0; i < len(names); i += atOnce {
		if i >= maxEntries || size >= maxBytes {
			return page, names[i-1], nil
		}
		batch := make([]P, min(atOnce, len(names)-i))
		fill := func(j int) (err error) {
			if batch[j], err = describe(names[i+j]); errkind.NotFound.Matches(err) {
				return nil
			}
			return err
		}
		var describing errgroup.Group
		for j := 1; j < len(batch); j++ { // a single host thus starts no goroutine
			describing.Go(func() error { return fill(j) })
		}
		if err := cmp.Or(fill(0), describing.Wait()); err != nil {
			return nil, "", err
		}
		for _, described := range batch {
			if described != nil {
				page = append(page, described)
				size += proto.Size(described)
			}
		}
	}
	return page, "", nil
}
