//go:build linux

package server

import (
	"cmp"
	"context"
	"math"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/previews"
	"github.com/waxvm/waxvm/host/internal/previewurl"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// previewService implements PreviewService, which preview.proto documents.
type previewService struct {
	pb.UnimplementedPreviewServiceServer
	engine *engine.Engine
}

func (svc previewService) CreatePreview(ctx context.Context, request *pb.CreatePreviewRequest) (*pb.CreatePreviewResponse, error) {
	target, err := targetOf(ctx, request.GetPort())
	if err != nil {
		return nil, err
	}
	where := cmp.Or(request.GetBaseUrl(), svc.engine.PreviewURL())
	if where == "" {
		return nil, errkind.Invalid.Errorf("the host serves no previews; run `waxvm serve --listen URL`, or use `waxvm forward`")
	}
	base, err := previewurl.ParseBase(where)
	if err != nil {
		return nil, err
	}
	r, opened := requestOf(ctx), target
	if request.GetAllPorts() {
		opened.Port = previews.AllPorts
	}
	token, expires, err := svc.engine.Previews.Create(previews.Request{
		Target: opened, Project: r.project.Name(), Session: r.name, Key: r.key, Public: request.GetPublic(), Lifetime: request.GetLifetime().AsDuration(),
		Except: request.GetExceptPorts(),
	})
	return &pb.CreatePreviewResponse{Url: base.Link(target.SessionID, target.Port, token), Token: token, Expires: rpc.Timestamp(expires)}, err
}

func (svc previewService) RemovePreview(ctx context.Context, request *pb.RemovePreviewRequest) (*pb.RemovePreviewResponse, error) {
	target, err := targetOf(ctx, request.GetPort())
	if err != nil {
		return nil, err
	}
	return &pb.RemovePreviewResponse{}, svc.engine.Previews.Revoke(target)
}

// targetOf returns a port of the RPC's session.
func targetOf(ctx context.Context, port uint32) (previews.Target, error) {
	if port < 1 || port > math.MaxUint16 {
		return previews.Target{}, errkind.Invalid.Errorf("a preview's port must be from 1 to 65535")
	}
	s, err := sessionOf(ctx)
	if err != nil {
		return previews.Target{}, err
	}
	record, err := s.Record()
	return previews.Target{SessionID: record.ID, Port: uint16(port)}, err
}

func (svc previewService) VisitPreview(request *pb.VisitPreviewRequest, stream pb.PreviewService_VisitPreviewServer) error {
	return svc.admitVisit(stream.Context(), request, func(ctx context.Context, project *engine.Project, visit *previews.Visit) error {
		limits := project.Limits()
		delay, release, err := project.Visits.Admit("the project of this preview", limits.Streams, limits.Rate)
		if err != nil {
			return err
		}
		defer release()
		s, closeSession, err := project.Session(ctx, visit.Session)
		if errkind.NotFound.Matches(err) {
			return previews.ErrRefused
		} else if err != nil {
			return err
		}
		defer closeSession()
		if s.ID() != request.GetSessionId() {
			return previews.ErrRefused
		}
		if cond.Sleep(ctx, delay) {
			_ = stream.Send(&pb.VisitPreviewResponse{ // if this fails, ctx ends
				Project: visit.Project, Session: visit.Session, Token: visit.Token, Expires: rpc.Timestamp(visit.Expires), Uptime: durationpb.New(s.Uptime()),
			})
		}
		<-ctx.Done()
		return context.Cause(ctx)
	})
}

// admitVisit calls serve if the visitor may enter, and the caller may serve that preview.
func (svc previewService) admitVisit(ctx context.Context, request *pb.VisitPreviewRequest, serve func(context.Context, *engine.Project, *previews.Visit) error) error {
	r := requestOf(ctx)
	if request.GetPort() > math.MaxUint16 || len(request.GetTokens()) > previewurl.MaxTokens || !r.seesSession(request.GetSessionId()) {
		return previews.ErrRefused
	}
	target := previews.Target{SessionID: request.GetSessionId(), Port: uint16(request.GetPort())}
	return svc.engine.Previews.Visit(ctx, target, request.GetTokens(), func(ctx context.Context, visit *previews.Visit) error {
		project, err := svc.engine.Project(visit.Project)
		if err != nil || !r.seesPreviewsOf(visit.Project) {
			return previews.ErrRefused
		}
		return serve(ctx, project, visit)
	})
}

// sessionToVisit returns the session of a visit that would be admitted. Otherwise the name is empty.
func (svc previewService) sessionToVisit(ctx context.Context, request *pb.VisitPreviewRequest) (project *engine.Project, name string) {
	_ = svc.admitVisit(ctx, request, func(_ context.Context, p *engine.Project, visit *previews.Visit) error {
		project, name = p, visit.Session
		return nil
	})
	return project, name
}
