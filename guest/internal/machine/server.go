//go:build linux

package machine

import (
	"context"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/files"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// newServer returns the gRPC server, with all of the guest's services.
func (m *machine) newServer() *grpc.Server {
	bypasses := bulk.NewBypasses(func() (net.Listener, error) { return listenForHost(protocol.BypassPort) })
	server := grpc.NewServer(append(rpc.ServerOptions(),
		grpc.StaticStreamWindowSize(protocol.MaxChunk), // bounds what a stream buffers while the tenant is not reading
		grpc.StaticConnWindowSize(16*protocol.Window),
		grpc.WriteBufferSize(256<<10),
		grpc.NumStreamWorkers(4),   // reused goroutines need not grow their stacks again
		grpc.ReadBufferSize(1<<10), // fits a call's request, and is small enough for bulk data to bypass it
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second}),
		grpc.ForceServerCodecV2(bulk.Codec),
		experimental.BufferPool(bulk.Pool),
		grpc.ChainStreamInterceptor(bypasses.Intercept),
		grpc.InTapHandle(m.requireBoot),
	)...)
	pb.RegisterMachineServiceServer(server, m)
	pb.RegisterCallServiceServer(server, m.calls)
	pb.RegisterCheckpointServiceServer(server, checkpointService{m: m})
	pb.RegisterFileServiceServer(server, files.NewServer(func() *tenantns.Namespaces { return m.namespaces }))
	pb.RegisterPortServiceServer(server, &m.ports)
	pb.RegisterEgressServiceServer(server, &m.egress)
	return server
}

// earlyMethods are the RPCs that need no boot.
var earlyMethods = []string{
	pb.MachineService_Prepare_FullMethodName, pb.MachineService_Boot_FullMethodName,
	pb.MachineService_DropCheckpoints_FullMethodName, pb.MachineService_TakeRecords_FullMethodName,
}

// requireBoot refuses all other RPCs until the seal is in place. A guest that has booted for a move also takes the
// RPCs of the move.
func (m *machine) requireBoot(ctx context.Context, info *tap.Info) (context.Context, error) {
	if m.moving.Load() && slices.Contains(moveMethods, info.FullMethodName) {
		return ctx, nil
	}
	if !m.booted.Load() && !slices.Contains(earlyMethods, info.FullMethodName) {
		return nil, status.Error(codes.FailedPrecondition, "the guest has not booted; call Boot first")
	}
	return ctx, nil
}
