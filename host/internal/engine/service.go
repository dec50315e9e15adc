//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// CreateSession implements SessionService.
func (e *Engine) CreateSession(ctx context.Context, request *pb.CreateSessionRequest) (*pb.CreateSessionResponse, error) {
	ctx, end, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	return &pb.CreateSessionResponse{}, createOnce(e.store.Sessions, request.GetName(), request.GetRequestId(), func() error {
		return e.create(ctx, request)
	})
}

func (e *Engine) create(ctx context.Context, request *pb.CreateSessionRequest) error {
	name, spec, sessions := request.GetName(), request.GetSpec(), e.store.Sessions
	if err := sessions.CheckFree(name); err != nil {
		return err
	}
	if err := e.checkRoom(0); err != nil {
		return err
	}
	if spec.GetFrom() != "" {
		return e.createFrom(ctx, name, spec, request.GetRequestId())
	}
	stored := state.Session{Created: time.Now().UTC(), CreateRequest: request.GetRequestId()}
	if err := e.applySpec(&stored, spec); err != nil {
		return err
	}
	return e.withImages(ctx, &stored, func() error {
		scratch, err := sessions.Scratch()
		if err != nil {
			return err
		}
		defer scratch.Discard()
		if err := scratch.FormatDisk(ctx, stored.Disk); err != nil {
			return err
		}
		if err := storeValues(scratch, stored.Egress, spec); err != nil {
			return err
		}
		return sessions.Put(name, scratch, stored)
	})
}

// GetSession implements SessionService.
func (e *Engine) GetSession(_ context.Context, request *pb.GetSessionRequest) (*pb.GetSessionResponse, error) {
	info, err := e.describe(request.GetName())
	return &pb.GetSessionResponse{Session: info}, err
}

// ListSessions implements SessionService.
func (e *Engine) ListSessions(_ context.Context, request *pb.ListSessionsRequest) (*pb.ListSessionsResponse, error) {
	names, next, err := e.pageOf(e.store.Sessions, request.GetAfter())
	if err != nil {
		return nil, err
	}
	page := pb.ListSessionsResponse{Next: next}
	for _, name := range names {
		switch info, err := e.describe(name); {
		case err == nil:
			page.Sessions = append(page.Sessions, info)
		case !errors.Is(err, errNoSession):
			return nil, err
		}
	}
	return &page, nil
}

// pageOf returns some of the names that come after one, and the last of them if there are more.
func (e *Engine) pageOf(shelf state.Shelf, after string) (names []string, next string, _ error) {
	const pageSize = 500
	names, err := shelf.Names()
	if names = slices.DeleteFunc(names, func(name string) bool { return name <= after }); len(names) > pageSize {
		names, next = names[:pageSize], names[pageSize-1]
	}
	return names, next, cmp.Or(context.Cause(e.life), err)
}

// UpdateSession implements SessionService.
func (e *Engine) UpdateSession(ctx context.Context, request *pb.UpdateSessionRequest) (*pb.UpdateSessionResponse, error) {
	s, err := e.session(request.GetName())
	if err != nil {
		return nil, err
	}
	if err := checkRequestID(request.GetRequestId()); err != nil {
		return nil, err
	}
	if request.GetSpec().GetWithSecrets() {
		return nil, errkind.Invalid.Errorf("only a new session can take a snapshot's secrets")
	}
	var response pb.UpdateSessionResponse
	return &response, s.inTurn(ctx, func() error {
		stored, err := s.dir.Load()
		if err != nil {
			return err
		}
		if id := request.GetRequestId(); id != "" && slices.Contains(stored.UpdateRequests, id) {
			return s.dir.PruneSecrets(stored.Egress) // the rest was done by that attempt, or at the adoption since
		}
		if response.Stale = request.GetRevision() != 0 && request.GetRevision() != stored.Revision; response.Stale {
			return nil
		}
		callTimeout := stored.CallTimeout
		stored.UpdateRequests = append(stored.UpdateRequests[max(0, len(stored.UpdateRequests)-maxUpdateRequests+1):], request.GetRequestId())
		if err := e.applySpec(&stored, request.GetSpec()); err != nil {
			return err
		}
		if err := e.withImages(ctx, &stored, func() error {
			if err := storeValues(s.dir, stored.Egress, request.GetSpec()); err != nil {
				return err
			}
			return s.dir.Save(stored)
		}); err != nil {
			return err
		}
		s.mu.Lock()
		s.timeout, s.maxAwake, s.last = stored.IdleTimeout, stored.MaxAwake, stored
		s.scheduleReclaim()
		s.mu.Unlock()
		if g := s.readyGuest(); g != nil && stored.CallTimeout != callTimeout {
			_, err = s.introduce(ctx, g, stored)
		}
		return errors.Join(err, s.reconfigure(ctx, stored.Egress), s.dir.PruneSecrets(stored.Egress))
	})
}

// WakeSession implements SessionService.
func (e *Engine) WakeSession(ctx context.Context, request *pb.WakeSessionRequest) (*pb.WakeSessionResponse, error) {
	s, err := e.session(request.GetName())
	if err != nil {
		return nil, err
	}
	g, release, err := s.use(ctx, demand{fresh: true})
	if err != nil {
		return nil, err
	}
	defer release()
	return &pb.WakeSessionResponse{Boot: g.Boot.ID}, nil
}

// SleepSession implements SessionService.
func (e *Engine) SleepSession(ctx context.Context, request *pb.SleepSessionRequest) (*pb.SleepSessionResponse, error) {
	s, err := e.session(request.GetName())
	if err != nil {
		return nil, err
	}
	return &pb.SleepSessionResponse{}, s.finishInTurn(ctx, s.sleep)
}

// PauseSession implements SessionService.
func (e *Engine) PauseSession(ctx context.Context, request *pb.PauseSessionRequest) (*pb.PauseSessionResponse, error) {
	s, err := e.session(request.GetName())
	if err != nil {
		return nil, err
	}
	return &pb.PauseSessionResponse{}, s.finishInTurn(ctx, s.pause)
}

// RemoveSession implements SessionService.
func (e *Engine) RemoveSession(ctx context.Context, request *pb.RemoveSessionRequest) (*pb.RemoveSessionResponse, error) {
	s, err := e.session(request.GetName())
	if err != nil {
		return nil, err
	}
	if err := checkCreated(s.dir, request.GetCreated()); err != nil {
		return nil, err
	}
	return &pb.RemoveSessionResponse{}, s.remove(ctx)
}

// GetLogs implements SessionService.
func (e *Engine) GetLogs(_ context.Context, request *pb.GetLogsRequest) (*pb.GetLogsResponse, error) {
	s, err := e.session(request.GetName())
	if err != nil {
		return nil, err
	}
	console, err := s.dir.Console(0)
	audit, auditErr := s.dir.Audit()
	return &pb.GetLogsResponse{Console: console, Audit: audit}, cmp.Or(err, auditErr)
}
