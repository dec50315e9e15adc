//go:build linux

package server

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// projectService implements ProjectService, which project.proto documents.
type projectService struct {
	pb.UnimplementedProjectServiceServer
	engine *engine.Engine
}

func (projectService) GetCaller(ctx context.Context, _ *pb.GetCallerRequest) (*pb.GetCallerResponse, error) {
	r := requestOf(ctx)
	response := &pb.GetCallerResponse{Project: r.project.Name()}
	if r.role != sessionKey {
		response.Limits = r.project.DescribeLimits()
	}
	if r.key != nil {
		response.Key = keyOf(r.key.Key)
	}
	return response, nil
}

func (svc projectService) CreateProject(_ context.Context, request *pb.CreateProjectRequest) (*pb.CreateProjectResponse, error) {
	return &pb.CreateProjectResponse{}, svc.engine.CreateProject(request.GetName(), limitsOf(request.GetLimits()), request.GetRequestId())
}

func (svc projectService) GetProject(ctx context.Context, request *pb.GetProjectRequest) (*pb.GetProjectResponse, error) {
	if !requestOf(ctx).seesProject(request.GetName()) {
		return nil, engine.ErrNoProject(request.GetName())
	}
	p, err := svc.engine.Project(request.GetName())
	if err != nil {
		return nil, err
	}
	return &pb.GetProjectResponse{Project: p.Describe(ctx)}, nil
}

func (svc projectService) ListProjects(ctx context.Context, _ *pb.ListProjectsRequest) (*pb.ListProjectsResponse, error) {
	var response pb.ListProjectsResponse
	for _, p := range svc.engine.Projects() {
		if requestOf(ctx).seesProject(p.Name()) {
			response.Projects = append(response.Projects, p.Describe(ctx))
		}
	}
	return &response, nil
}

func (svc projectService) UpdateProject(_ context.Context, request *pb.UpdateProjectRequest) (*pb.UpdateProjectResponse, error) {
	stale, err := svc.engine.UpdateProject(request.GetName(), limitsOf(request.GetLimits()), request.Revision)
	return &pb.UpdateProjectResponse{Stale: stale}, err
}

func (svc projectService) RemoveProject(_ context.Context, request *pb.RemoveProjectRequest) (*pb.RemoveProjectResponse, error) {
	return &pb.RemoveProjectResponse{}, svc.engine.RemoveProject(request.GetName())
}

func (svc projectService) CreateKey(ctx context.Context, request *pb.CreateKeyRequest) (*pb.CreateKeyResponse, error) {
	key := request.GetKey()
	record := state.Key{Name: key.GetName(), Hash: request.GetHash(), Project: key.GetProject(), Session: key.GetSession(), Expires: rpc.Time(key.GetExpires())}
	return &pb.CreateKeyResponse{}, svc.engine.CreateKey(ctx, record)
}

func (svc projectService) ListKeys(context.Context, *pb.ListKeysRequest) (*pb.ListKeysResponse, error) {
	records, err := svc.engine.Keys.List()
	var response pb.ListKeysResponse
	for _, record := range records {
		key := keyOf(record)
		key.Hash = record.Hash
		response.Keys = append(response.Keys, key)
	}
	return &response, err
}

func (svc projectService) RemoveKey(_ context.Context, request *pb.RemoveKeyRequest) (*pb.RemoveKeyResponse, error) {
	return &pb.RemoveKeyResponse{}, svc.engine.RemoveKey(request.GetName())
}

func limitsOf(l *pb.Limits) state.Limits {
	var registries []state.Registry
	for _, r := range l.GetRegistries() {
		registries = append(registries, state.Registry{Host: r.GetHost(), Credentials: r.GetCredentials()})
	}
	return state.Limits{
		Sessions: int(l.GetSessions()), Memory: l.GetMemory(), Disk: l.GetDisk(), Allow: l.GetAllow(), Registries: registries,
		PublicPreviews: l.GetPublicPreviews(), Streams: int(l.GetStreams()), Rate: int(l.GetRate()),
	}
}

func keyOf(k state.Key) *pb.Key {
	return &pb.Key{Name: k.Name, Project: k.Project, Session: k.Session, Created: timestamppb.New(k.Created), Expires: rpc.Timestamp(k.Expires)}
}
