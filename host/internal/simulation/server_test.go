//go:build linux

package simulation

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/memnet"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// rawConn returns a plain gRPC connection to the host, as a client in another language would have.
func (w *world) rawConn() *grpc.ClientConn { return w.rawConnBy(w.dial) }

func (w *world) rawConnBy(dial func(context.Context) (net.Conn, error)) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///host", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }))
	must(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func toSession(ctx context.Context, name string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, protocol.SessionHeader, name)
}

func TestRefusedMethodsNeverReachTheGuest(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.create("box", host.Spec{})
		conn := w.rawConn()
		wantCode := func(service, method string, want codes.Code) {
			err := conn.Invoke(toSession(t.Context(), "box"), "/"+service+"/"+method, new(emptypb.Empty), new(emptypb.Empty))
			wantEqual(t, "the status of "+method, status.Code(err), want)
		}
		for _, service := range []grpc.ServiceDesc{pb.MachineService_ServiceDesc, pb.EgressService_ServiceDesc} {
			for _, method := range service.Methods {
				wantCode(service.ServiceName, method.MethodName, codes.PermissionDenied)
			}
			for _, stream := range service.Streams {
				wantCode(service.ServiceName, stream.StreamName, codes.PermissionDenied)
			}
		}
		wantCode(pb.CallService_ServiceDesc.ServiceName, "Unknown", codes.Unimplemented)
		wantCode("waxvm.v1.UnknownService", "Run", codes.Unimplemented)
		w.wantBoots(0)
	})
}

// A metadataRecorder is a guest's FileService that reports the metadata of each Stat.
type metadataRecorder struct {
	pb.UnimplementedFileServiceServer
	seen chan metadata.MD
}

func (r metadataRecorder) Stat(ctx context.Context, _ *pb.StatRequest) (*pb.StatResponse, error) {
	seen, _ := metadata.FromIncomingContext(ctx)
	r.seen <- seen
	return &pb.StatResponse{}, nil
}

func TestClientMetadataNeverReachesTheGuest(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		recorder := metadataRecorder{seen: make(chan metadata.MD, 1)}
		w.setOnBoot(func(vm *fakeVM) { pb.RegisterFileServiceServer(vm.server, recorder) })
		w.create("box", host.Spec{})
		ctx := metadata.AppendToOutgoingContext(toSession(t.Context(), "box"), "authorization", "the operator's")
		must(t, errorOf(pb.NewFileServiceClient(w.rawConn()).Stat(ctx, &pb.StatRequest{})))
		if seen := <-recorder.seen; seen["authorization"] != nil || seen[protocol.SessionHeader] != nil {
			t.Errorf("the guest got the metadata %v", seen)
		}
	})
}

func TestConnectedHostServesUntilItIsClosed(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		listener, middle := memnet.Listen(), w.localClient()
		served := inBackground(t.Context(), func(ctx context.Context) error { return middle.Serve(ctx, listener) })
		far, err := host.ConnectWith(listener.Dial)
		must(t, err)
		defer far.Close()
		s := w.create("box", host.Spec{})
		must(t, w.work(w.through(far, s), "file", 0).Run())

		must(t, errors.Join(middle.Close(), <-served))
		wantError(t, errorOf(listener.Dial(t.Context())), nil)
		w.wantFiles(s, "file")
	})
}

func TestServeEndsWhenTheHostCloses(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		listener, server := memnet.Listen(), w.host().server
		served := inBackground(t.Context(), func(ctx context.Context) error { return server.Serve(ctx, listener) })
		synctest.Wait()
		must(t, errors.Join(server.Close(), <-served))
		wantError(t, errorOf(listener.Dial(t.Context())), nil)
	})
}
