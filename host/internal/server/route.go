//go:build linux

package server

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Fleet opens a host as one of its nodes. Package fleet has the only one.
type Fleet interface {
	Open(engine.Config) (*Local, error)
}

// A Router gets each of waxvm's own RPCs that the gate has admitted. It calls ServeHere, or has other nodes answer.
type Router func(context.Context, *RPC) error

// An RPC is a request that has yet to be given to a node.
type RPC struct {
	Method   string
	FromPeer bool
	Request  proto.Message     // the first message, which has been read from Stream
	Stream   grpc.ServerStream // to the client

	// Session is empty if any node will do. Otherwise the caller may use that session of Project.
	Project *engine.Project
	Session string
	Needs   Need
	// HoldsDrain marks an RPC that a draining node lets finish.
	HoldsDrain bool

	// ServeHere runs the RPC's handler, and Cut breaks its stream.
	ServeHere func(context.Context) error
	Cut       func()

	method protoreflect.MethodDescriptor
}

// A Need is what an RPC asks of the node that has its session.
type Need int

// The needs.
const (
	NeedsOwner   Need = iota // the node must own the session
	NeedsMemory              // and must have room for its VM
	NeedsAwake               // the RPC fails unless the session has a VM already
	PrefersOwner             // the RPC only reads, so any node will do if the session has no owner
	needsNothing             // the session doesn't exist yet
)

// IsClientStream reports whether more messages can follow the first.
func (r *RPC) IsClientStream() bool { return r.method.IsStreamingClient() }

// NewRequest returns an empty message of the type that the client sends.
func (r *RPC) NewRequest() proto.Message { return newMessage(r.method.Input()) }

// NewResponse returns an empty message of the type that the client receives.
func (r *RPC) NewResponse() proto.Message { return newMessage(r.method.Output()) }

func newMessage(descriptor protoreflect.MessageDescriptor) proto.Message {
	messageType, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.FullName()) // generated code has registered it
	return messageType.New().Interface()
}

// HeaderForPeer returns the metadata with which another node serves an RPC for the same caller. It never has the caller's key.
func HeaderForPeer(ctx context.Context) metadata.MD {
	r, header := requestOf(ctx), metadata.MD{}
	for _, key := range []string{
		protocol.ProjectHeader, protocol.SessionHeader, protocol.SessionIDHeader, protocol.BootHeader, protocol.NoResumeHeader, protocol.ContinuationHeader,
	} {
		header.Set(key, metadata.ValueFromIncomingContext(ctx, key)...)
	}
	if r.key != nil {
		header.Set(protocol.ActAsHeader, r.key.Hash)
	}
	if client, ok := peer.FromContext(ctx); r.client == "" && ok && r.key != nil {
		header.Set(protocol.ClientHeader, client.Addr.String())
	} else if r.client != "" {
		header.Set(protocol.ClientHeader, r.client)
	}
	return header
}

// route gives an RPC to the fleet's router. The function handle serves it on this node.
func (g gate) route(ctx context.Context, r *request, s *requestStream, handle func() error) error {
	name := protoreflect.FullName(strings.ReplaceAll(r.method[1:], "/", "."))
	if !strings.HasPrefix(string(name), "waxvm.") { // health and reflection
		return handle()
	}
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		return err
	}
	rpc := &RPC{Method: r.method, FromPeer: g.clients == peers, Stream: s, Cut: r.cut, HoldsDrain: r.rule.holdsDrain, method: descriptor.(protoreflect.MethodDescriptor)}
	rpc.Request = rpc.NewRequest()
	if err := s.ServerStream.RecvMsg(rpc.Request); errors.Is(err, io.EOF) {
		return errkind.Invalid.Errorf("the request has no message")
	} else if err != nil {
		return err
	}
	s.received = true // the node that serves the RPC logs it
	rpc.ServeHere = func(ctx context.Context) error {
		s.ctx, s.unread, s.received = ctx, rpc.Request, false
		return handle()
	}
	g.findSession(ctx, r, rpc)
	return g.router(ctx, rpc)
}

// findSession fills in the session that an RPC is about. It leaves that out of a request that its handler is going to refuse.
func (g gate) findSession(ctx context.Context, r *request, rpc *RPC) {
	project, name := r.project, r.name
	rpc.Needs = r.rule.needs
	switch visit, isVisit := rpc.Request.(*pb.VisitPreviewRequest); {
	case isVisit:
		project, name = previewService{engine: g.engine}.sessionToVisit(ctx, visit)
	case r.rule.session != nil:
		name = r.rule.session(rpc.Request)
	case r.options.IfAwake:
		rpc.Needs = NeedsAwake
	case r.rule.toGuest && !r.options.NoResume:
		rpc.Needs = NeedsMemory
	}
	if rpc.Needs != needsNothing && protocol.CheckName("session", name) == nil && r.checkSessionName(name) == nil {
		rpc.Project, rpc.Session = project, name
	}
}
