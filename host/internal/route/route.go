// Package route addresses RPCs to the guest of one session.
package route

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Route is a gRPC connection to a session's guest, by way of the host's server.
// It sends its fields as the metadata of each RPC, in place of any metadata in the caller's context.
type Route struct {
	Server  grpc.ClientConnInterface
	Session string // the session's name
	Boots   *Boots // may be nil

	// Project, if set, is the session's project. Otherwise the session is in the caller's.
	Project string
	// SessionID, if set, makes RPCs fail as not found once the name belongs to another session.
	SessionID string
	// Boot, if set, makes RPCs fail as interrupted once that boot has ended. They start no other boot.
	Boot string
	// IfAwake, with Boot, marks RPCs as new work that fails as interrupted unless that boot is awake.
	IfAwake bool
	// NoResume makes RPCs wait while the session is paused, instead of resuming it.
	NoResume bool
	// Continuation marks RPCs as part of work that has already begun, which a draining host allows.
	Continuation bool
}

var _ grpc.ClientConnInterface = Route{}

// Invoke makes a unary RPC to the guest.
func (r Route) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return r.Server.Invoke(r.withMetadata(ctx), method, request, reply, options...)
}

// NewStream opens a stream to the guest. It may return before the session is awake.
func (r Route) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return r.Server.NewStream(r.withMetadata(ctx), desc, method, options...)
}

// Wake waits until the session is awake. It returns the route with its SessionID set, and the current boot.
// A daemon from before sessions had IDs leaves the SessionID empty.
func (r Route) Wake(ctx context.Context) (bound Route, boot string, err error) {
	sessions := pb.NewSessionServiceClient(Route{Server: r.Server, Session: r.Session, Project: r.Project, SessionID: r.SessionID})
	response, err := retry.Do(ctx, sessions.WakeSession, &pb.WakeSessionRequest{Name: r.Session})
	r.SessionID = cmp.Or(r.SessionID, response.GetSessionId())
	r.Boots.remember(r.Session, lastBoot{response.GetSessionId(), response.GetBoot()})
	return r, response.GetBoot(), err
}

func (r Route) withMetadata(ctx context.Context) context.Context {
	header := metadata.Pairs(protocol.SessionHeader, r.Session)
	if r.Project != "" {
		header.Set(protocol.ProjectHeader, r.Project)
	}
	if r.SessionID != "" {
		header.Set(protocol.SessionIDHeader, r.SessionID)
	}
	if r.IfAwake {
		header.Set(protocol.BootHeader, protocol.IfAwake+r.Boot)
	} else if r.Boot != "" {
		header.Set(protocol.BootHeader, r.Boot)
	}
	if r.NoResume {
		header.Set(protocol.NoResumeHeader, "1")
	}
	if r.Continuation {
		header.Set(protocol.ContinuationHeader, "1")
	}
	return metadata.NewOutgoingContext(ctx, header)
}

// WithSessionID returns a context whose RPCs about a session fail as NotFound unless that session has this ID.
// It is for the host's own services, which name the session in the request. An empty ID matches any session.
func WithSessionID(ctx context.Context, id string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, protocol.SessionIDHeader, id)
}
