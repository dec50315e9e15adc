package host

import (
	"context"
	"crypto/rand"
	"errors"
	"math"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Project owns sessions, snapshots and images, which no other project can see. Every host has the project "default".
// A Host acts in that one, unless it is from [ConnectRemote] or [Host.InProject].
type Project struct {
	Name   string
	Limits Limits // with their defaults filled in

	// These count against the limits of the same names.
	Sessions int
	Memory   int64
	Disk     int64

	// Usage adds up all the sessions that the project has had, including those that were removed.
	// Its Disk is only that of today's sessions.
	Usage Usage
	// Err says what can't be read, if anything. If that is the project's limits, its keys don't work until they are updated.
	Err error
}

// Limits bound what a project can use. A number that is zero takes its default, and a negative one means no limit.
// In the project "default", Sessions, Memory and Disk have no limit by default.
//
// Going over a limit fails with [ErrExhausted], except that a wake waits for memory as it does for [Config.MaxMemory].
type Limits struct {
	// Sessions is how many sessions can exist. The default is 100.
	Sessions int
	// Memory limits the memory of the awake sessions together, in bytes. The default is half of [Config.MaxMemory].
	Memory int64
	// Disk limits the bytes that the project can come to take. A session counts with the full size of its disk
	// and of its memory, and snapshots and images with what they take. The default is 2 TiB.
	Disk int64

	// Allow is the ceiling for egress, in the syntax of [Spec.Allow]. A key can give a session only rules that
	// these cover, and those rules stop working while the ceiling doesn't cover them. The default allows nothing.
	Allow []string
	// PublicPreviews lets the project's keys use [PreviewOptions.Public].
	PublicPreviews bool
	// Registries are up to 64 registries from which the host pulls for a key, as it does to build a template for E2B's SDKs.
	// By default there are none.
	Registries []Registry

	// Streams is how many requests the project's keys can have open at once, and Rate is how many they can start in a second.
	// The defaults are 1024 and 2000, and the least is 16. A session's key can use a quarter of each.
	// Visitors to the project's previews have the same limits, which are counted apart.
	Streams, Rate int
}

// A Registry is a registry of container images.
type Registry struct {
	// Host is HOST or HOST:PORT, as in the name of an image. Docker Hub is "docker.io".
	Host string
	// Credentials lets a pull use the host's own credentials for Docker. The project's keys can then read
	// every image in this registry that the host can.
	Credentials bool
}

func (h *Host) projects() pb.ProjectServiceClient { return pb.NewProjectServiceClient(h.conn) }

// InProject returns the same host, acting in a project. It shares h's connection, so it needs no closing, and ends when h is closed.
// For a key, only its own project exists.
func (h *Host) InProject(ctx context.Context, name string) (*Host, error) {
	if err := protocol.CheckName("project", name); err != nil {
		return nil, fail("open project", "", err)
	}
	in := h.borrow(h.conn.With(protocol.ProjectHeader, name))
	if _, _, err := in.Project(ctx); err != nil {
		return nil, err
	}
	return in, nil
}

// Project returns the name and the limits of the project that h acts in. A session's key gets no limits.
func (h *Host) Project(ctx context.Context) (name string, _ Limits, _ error) {
	caller, err := retry.Do(ctx, h.projects().GetCaller, &pb.GetCallerRequest{})
	return caller.GetProject(), limitsOf(caller.GetLimits()), fail("open project", "", err)
}

// CreateProject makes an empty project. Its name must match [a-z0-9][a-z0-9._-]{0,62}. Only the operator can call it.
func (h *Host) CreateProject(ctx context.Context, name string, limits Limits) error {
	err := protocol.CheckName("project", name)
	if err == nil {
		_, err = retry.Do(ctx, h.projects().CreateProject, &pb.CreateProjectRequest{Name: name, Limits: limits.proto(), RequestId: rand.Text()})
	}
	return fail("create project", "", err)
}

// UpdateProject changes a project's limits. A lower quota ends nothing, and only refuses what is new. A lower ceiling closes
// the connections that it doesn't allow. If another update comes in between, change is called again. Only the operator can call it.
func (h *Host) UpdateProject(ctx context.Context, name string, change func(*Limits)) error {
	for {
		found, err := retry.Do(ctx, h.projects().GetProject, &pb.GetProjectRequest{Name: name})
		if err != nil {
			return fail("update project", "", err)
		}
		limits := projectOf(found.GetProject()).Limits
		change(&limits)
		response, err := retry.Do(ctx, h.projects().UpdateProject,
			&pb.UpdateProjectRequest{Name: name, Limits: limits.proto(), Revision: new(found.GetProject().GetRevision())})
		if !response.GetStale() {
			return fail("update project", "", err)
		}
	}
}

// Projects describes the projects in order of name. A key sees only its own.
func (h *Host) Projects(ctx context.Context) (all []Project, _ error) {
	response, err := retry.Do(ctx, h.projects().ListProjects, &pb.ListProjectsRequest{})
	for _, project := range response.GetProjects() {
		all = append(all, projectOf(project))
	}
	return all, fail("list projects", "", err)
}

// RemoveProject deletes a project, with its keys and images. If it still has a session or a snapshot, the error is [ErrLocked].
// Only the operator can call it.
func (h *Host) RemoveProject(ctx context.Context, name string) error {
	return fail("remove project", "", retry.Remove(ctx, h.projects().RemoveProject, &pb.RemoveProjectRequest{Name: name}))
}

func (l Limits) proto() *pb.Limits {
	count := func(n int) int32 { return int32(max(-1, min(n, math.MaxInt32))) }
	var registries []*pb.Registry
	for _, r := range l.Registries {
		registries = append(registries, &pb.Registry{Host: r.Host, Credentials: r.Credentials})
	}
	return &pb.Limits{
		Sessions: count(l.Sessions), Memory: l.Memory, Disk: l.Disk, Allow: l.Allow, Registries: registries,
		PublicPreviews: l.PublicPreviews, Streams: count(l.Streams), Rate: count(l.Rate),
	}
}

func limitsOf(l *pb.Limits) Limits {
	var registries []Registry
	for _, r := range l.GetRegistries() {
		registries = append(registries, Registry{Host: r.GetHost(), Credentials: r.GetCredentials()})
	}
	return Limits{
		Sessions: int(l.GetSessions()), Memory: l.GetMemory(), Disk: l.GetDisk(), Allow: l.GetAllow(), Registries: registries,
		PublicPreviews: l.GetPublicPreviews(), Streams: int(l.GetStreams()), Rate: int(l.GetRate()),
	}
}

func projectOf(p *pb.Project) Project {
	project := Project{
		Name: p.GetName(), Limits: limitsOf(p.GetLimits()),
		Sessions: int(p.GetSessions()), Memory: p.GetMemory(), Disk: p.GetDisk(), Usage: usageOf(p.GetUsage()),
	}
	if p.GetProblem() != "" {
		project.Err = errors.New(p.GetProblem())
	}
	return project
}
