//go:build linux

package instance

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// A hastyVM never answers, and its clock is so fast that any deadline which it is sent has passed.
type hastyVM struct {
	VM
	listener *bufconn.Listener
	done     <-chan struct{}
}

func (vm hastyVM) Describe() vmm.Record  { return vmm.Record{} }
func (vm hastyVM) Resident() int64       { return 0 }
func (vm hastyVM) Done() <-chan struct{} { return vm.done }

func (vm hastyVM) Dial(ctx context.Context, _ uint32) (net.Conn, error) {
	return vm.listener.DialContext(ctx)
}

func (hastyVM) serve(_ any, stream grpc.ServerStream) error {
	if _, ok := stream.Context().Deadline(); !ok {
		<-stream.Context().Done()
	}
	return status.Error(codes.Canceled, "the guest gave up")
}

func TestOnlyTheHostsClockEndsAnRPC(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		vm := hastyVM{listener: bufconn.Listen(1 << 16), done: t.Context().Done()}
		server := grpc.NewServer(grpc.UnknownServiceHandler(vm.serve))
		go func() { _ = server.Serve(vm.listener) }()
		defer server.Stop()
		guest, err := New(vm, Timeout(5*time.Second))
		if err != nil {
			t.Fatal(err)
		}

		if _, err := guest.SaveMemory(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "not saved within 5s") {
			t.Errorf("a save failed with %v, want its time limit", err)
		}
		if _, answered := guest.IdleTime(t.Context()); answered {
			t.Error("a guest that gave no idle time is said to have answered")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		if err := guest.WhileDiskFrozen(ctx, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a freeze failed with %v, want the caller's deadline", err)
		}
	})
}
