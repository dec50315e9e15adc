//go:build linux

package server

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/snapshot"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// sessionService implements SessionService, which session.proto documents.
type sessionService struct {
	pb.UnimplementedSessionServiceServer
	engine *engine.Engine
}

func (sessionService) CreateSession(ctx context.Context, request *pb.CreateSessionRequest) (*pb.CreateSessionResponse, error) {
	r := requestOf(ctx)
	return &pb.CreateSessionResponse{}, r.project.Create(ctx, snapshot.NewSession{
		Name: r.name, By: r.author(), Spec: request.GetSpec(), RequestID: request.GetRequestId(), Throwaway: request.GetThrowaway(),
	})
}

func (sessionService) CreateSessionFromSnapshot(
	ctx context.Context, request *pb.CreateSessionFromSnapshotRequest,
) (*pb.CreateSessionFromSnapshotResponse, error) {
	r := requestOf(ctx)
	return &pb.CreateSessionFromSnapshotResponse{}, r.project.Create(ctx, snapshot.NewSession{
		Name: r.name, By: r.author(), Spec: request.GetSpec(), RequestID: request.GetRequestId(), Throwaway: request.GetThrowaway(),
		Inherit: true, KeepEmpty: request.GetEmptyFields(),
	})
}

func (sessionService) ListSessions(ctx context.Context, request *pb.ListSessionsRequest) (*pb.ListSessionsResponse, error) {
	r := requestOf(ctx)
	sessions, next, err := r.project.ListSessions(ctx, engine.Filter{
		After: request.GetAfter(), Labels: request.GetLabels(), Outdated: request.GetOnlyOutdated(),
		Name: func(name string) bool { return r.checkSessionName(name) == nil },
	})
	sessions = slices.DeleteFunc(sessions, func(info *pb.Session) bool { return !r.seesSession(info.GetId()) })
	for _, info := range sessions {
		r.redact(info)
	}
	return &pb.ListSessionsResponse{Sessions: sessions, Next: next, Filtered: true, OnlyOutdated: request.GetOnlyOutdated()}, err
}

func (sessionService) GetSession(ctx context.Context, _ *pb.GetSessionRequest) (*pb.GetSessionResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	info, err := s.Describe()
	if err != nil {
		return nil, err
	}
	r := requestOf(ctx)
	r.redact(info)
	r.project.DescribeImage(info)
	return &pb.GetSessionResponse{Session: info}, nil
}

func (sessionService) UpdateSession(ctx context.Context, request *pb.UpdateSessionRequest) (*pb.UpdateSessionResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	stale, err := s.Update(ctx, requestOf(ctx).author(), request.GetSpec(), request.GetRevision(), request.GetRequestId())
	return &pb.UpdateSessionResponse{Stale: stale}, err
}

func (sessionService) MoveSessionToImage(ctx context.Context, request *pb.MoveSessionToImageRequest) (*pb.MoveSessionToImageResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	snapshot, err := s.MoveToImage(ctx, request.GetImage(), request.GetKeep(), request.GetRequestId())
	return &pb.MoveSessionToImageResponse{Snapshot: snapshot}, err
}

func (sessionService) RestoreSession(ctx context.Context, request *pb.RestoreSessionRequest) (*pb.RestoreSessionResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.RestoreSessionResponse{}, s.RestoreSnapshot(ctx, request.GetSnapshot(), request.GetRequestId())
}

func (sessionService) WakeSession(ctx context.Context, _ *pb.WakeSessionRequest) (*pb.WakeSessionResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	use, err := s.Acquire(ctx, session.AcquireOptions{})
	if err != nil {
		return nil, err
	}
	defer use.Release()
	return &pb.WakeSessionResponse{Boot: use.Boot(), SessionId: s.ID()}, nil
}

func (sessionService) SleepSession(ctx context.Context, _ *pb.SleepSessionRequest) (*pb.SleepSessionResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.SleepSessionResponse{}, s.Sleep(ctx)
}

func (sessionService) PauseSession(ctx context.Context, request *pb.PauseSessionRequest) (*pb.PauseSessionResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.PauseSessionResponse{}, s.Pause(ctx, request.GetRequestId())
}

func (sessionService) RemoveSession(ctx context.Context, _ *pb.RemoveSessionRequest) (*pb.RemoveSessionResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.RemoveSessionResponse{}, s.Remove(ctx)
}

func (sessionService) SetSecret(ctx context.Context, request *pb.SetSecretRequest) (*pb.SetSecretResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.SetSecretResponse{}, s.SetSecret(ctx, request.GetName(), request.GetValue())
}

func (sessionService) GetLogs(ctx context.Context, _ *pb.GetLogsRequest) (*pb.GetLogsResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	return s.Logs()
}

func (sessionService) FollowActivity(_ *pb.FollowActivityRequest, stream pb.SessionService_FollowActivityServer) error {
	s, err := sessionOf(stream.Context())
	if err != nil {
		return err
	}
	return s.FollowActivity(stream.Context(), func(lines []byte) error { return stream.Send(&pb.FollowActivityResponse{Lines: lines}) })
}

func (sessionService) LogActivity(ctx context.Context, request *pb.LogActivityRequest) (*pb.LogActivityResponse, error) {
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, err
	}
	s.LogActivity(request.GetLine())
	return &pb.LogActivityResponse{}, nil
}

func (sessionService) ForkSession(ctx context.Context, request *pb.ForkSessionRequest) (*pb.ForkSessionResponse, error) {
	with := snapshot.Contents{Memory: request.GetWithMemory(), Checkpoints: request.GetWithCheckpoints()}
	err := projectOf(ctx).Snapshots.Fork(ctx, requestOf(ctx).author(), sourceOf(ctx), request.GetCopies(), with, request.GetRequestId())
	return &pb.ForkSessionResponse{}, err
}

func (sessionService) CreateSnapshot(ctx context.Context, request *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	with := snapshot.Contents{Memory: request.GetWithMemory(), Checkpoints: request.GetWithCheckpoints()}
	err := projectOf(ctx).Snapshots.Create(ctx, sourceOf(ctx), request.GetName(), with, request.GetRequestId())
	return &pb.CreateSnapshotResponse{}, err
}

func sourceOf(ctx context.Context) snapshot.Source {
	return func() (*session.Session, error) { return sessionOf(ctx) }
}

func (sessionService) GetSnapshot(ctx context.Context, request *pb.GetSnapshotRequest) (*pb.GetSnapshotResponse, error) {
	info, err := projectOf(ctx).Snapshots.Describe(request.GetName())
	return &pb.GetSnapshotResponse{Snapshot: info}, err
}

func (sessionService) ListSnapshots(ctx context.Context, request *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	snapshots, next, err := projectOf(ctx).ListSnapshots(request.GetAfter())
	return &pb.ListSnapshotsResponse{Snapshots: snapshots, Next: next}, err
}

func (sessionService) RemoveSnapshot(ctx context.Context, request *pb.RemoveSnapshotRequest) (*pb.RemoveSnapshotResponse, error) {
	return &pb.RemoveSnapshotResponse{}, projectOf(ctx).Snapshots.Remove(request.GetName(), request.GetId())
}

func (svc sessionService) GetLoad(ctx context.Context, _ *pb.GetLoadRequest) (*pb.GetLoadResponse, error) {
	if requestOf(ctx).everywhere {
		return svc.engine.Load(), nil
	}
	return projectOf(ctx).Load()
}

func (svc sessionService) Drain(ctx context.Context, _ *pb.DrainRequest) (*pb.DrainResponse, error) {
	return &pb.DrainResponse{}, svc.engine.Drain(ctx)
}

func (sessionService) WatchEvents(request *pb.WatchEventsRequest, stream pb.SessionService_WatchEventsServer) error {
	log := projectOf(stream.Context()).Events()
	cursor := log.End()
	if resumed := request.GetCursor(); resumed != nil {
		cursor = events.Cursor{Log: resumed.GetHost(), Next: resumed.GetNext()}
	}
	var last *pb.Event // the first response has none
	for {
		if err := stream.Send(&pb.WatchEventsResponse{Event: last, Cursor: &pb.EventCursor{Host: cursor.Log, Next: cursor.Next}}); err != nil {
			return err
		}
		event, err := log.Read(stream.Context(), &cursor)
		if err != nil {
			return err
		}
		last = &pb.Event{
			Session: event.Session, SessionId: event.SessionID, Kind: string(event.Kind), Reason: strings.ToValidUTF8(event.Reason, "\uFFFD"),
			Time: timestamppb.New(event.Time), Took: durationpb.New(event.Took),
		}
	}
}
