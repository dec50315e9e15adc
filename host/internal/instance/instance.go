//go:build linux

// Package instance controls one VM, through its VMM and through the gRPC connection to its init.
// It knows nothing of sessions.
package instance

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/bypass"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Driver starts and adopts VMs. Package drivers has the real one, and the simulation has a fake.
type Driver interface {
	// Check returns an error if no VM could start now, such as when the guest kernel is missing.
	Check() error
	// Platform describes what the VMs run on. Saved memory can be restored only on the same platform.
	Platform() vmm.Platform
	// KernelID identifies the kernel that a VM would boot now, and the operator's arguments for it.
	KernelID() string
	// Start returns a VM that is booting. If the machine has saved memory, the VM is instead frozen,
	// with that memory loaded. If Start fails, no process is left.
	Start(ctx context.Context, machine vmm.Machine) (VM, error)
	// Adopt returns the VM that an earlier host left running in dir. If there is none, it removes dir and returns nil.
	Adopt(dir string) (VM, error)
}

// A VM is a running virtual machine.
type VM interface {
	vmm.Monitor
	// Describe returns what was recorded about the VM when it started.
	Describe() vmm.Record
	// PID returns the VMM's process ID.
	PID() int
	// CPUTime returns what the VM's processes have used so far.
	CPUTime() time.Duration
	// Dial connects to a vsock port. It waits while the guest is not listening yet, or is frozen.
	Dial(ctx context.Context, port uint32) (net.Conn, error)
	// Done is closed once the VM has exited, or after Release.
	Done() <-chan struct{}
	// Kill stops the VM at once, like a power cut. It does not wait.
	Kill()
	// Release gives up control of the VM, and leaves it running for another host to adopt.
	Release()
}

// An Instance is a VM and the connection to its init. The connection closes when the VM is done.
type Instance struct {
	VM
	timeout Timeout
	conn    *grpc.ClientConn
	machine pb.MachineServiceClient

	transport atomic.Pointer[net.Conn] // the latest vsock connection that conn has dialed
	bootSent  atomic.Bool              // the init has been sent Boot, so it may have mounted its disk
	hasInit   atomic.Bool              // the tenant's PID 1 is the image's own init

	takesDefaults    atomic.Bool
	takesCheckpoints atomic.Bool
	converted        atomic.Bool
}

// New takes control of a VM, and gives its guest timeout to answer each request. If New fails, it kills the VM.
func New(vm VM, timeout Timeout) (*Instance, error) {
	i := &Instance{VM: vm, timeout: timeout}
	conn, err := grpc.NewClient("passthrough:///guest", append(rpc.DialOptions(),
		grpc.WithContextDialer(i.dial),
		grpc.WithChainUnaryInterceptor(hideUnaryDeadline),
		grpc.WithChainStreamInterceptor(hideStreamDeadline, bypass.Interceptor(vm.Dial)),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second},
			MinConnectTimeout: time.Minute,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 30 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(2*protocol.Window),
		grpc.WithStaticConnWindowSize(16*protocol.Window),
		grpc.WithWriteBufferSize(256<<10),
		grpc.WithMaxHeaderListSize(64<<10),
	)...)
	if err != nil {
		vm.Kill()
		<-vm.Done()
		return nil, err
	}
	i.conn, i.machine = conn, pb.NewMachineServiceClient(conn)
	go func() {
		<-vm.Done()
		conn.Close()
	}()
	return i, nil
}

func (i *Instance) dial(ctx context.Context, _ string) (net.Conn, error) {
	transport, err := i.Dial(ctx, protocol.VsockPort)
	if err == nil {
		i.transport.Store(&transport)
	}
	return transport, err
}

// Conn returns the connection to the init. An RPC on it waits while the connection is down.
func (i *Instance) Conn() grpc.ClientConnInterface { return i.conn }

// Connected reports whether the connection to the init is up.
func (i *Instance) Connected() bool { return i.conn.GetState() == connectivity.Ready }

// Closed reports whether the connection has closed for good, because the VM is done.
func (i *Instance) Closed() bool { return i.conn.GetState() == connectivity.Shutdown }

// KeepConnected reconnects whenever the connection drops, because a guest that has no host shuts itself down.
// It returns an error if reconnecting times out, and nil once the VM is done.
func (i *Instance) KeepConnected() error {
	for {
		ctx, cancel := i.timeout.forAnswer(context.Background())
		err := i.connect(ctx)
		cancel()
		if i.Closed() {
			return nil
		}
		if err != nil {
			return err
		}
		i.conn.WaitForStateChange(context.Background(), connectivity.Ready)
	}
}

// connect returns nil once the connection is up.
func (i *Instance) connect(ctx context.Context) error {
	for {
		state := i.conn.GetState()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case state == connectivity.Ready:
			return nil
		case state == connectivity.Shutdown:
			return ErrExited
		}
		i.conn.Connect()
		i.conn.WaitForStateChange(ctx, state)
	}
}

// retry repeats an RPC for as long as it fails because the connection dropped.
func (i *Instance) retry(ctx context.Context, call func() error) error {
	for {
		err := call()
		if status.Code(err) != codes.Unavailable || !i.Backoff(ctx) {
			return err
		}
	}
}

// Backoff pauses before a failed RPC is sent again, so that a guest that always fails can't keep a CPU busy.
// It returns false if there is no point in sending it: ctx has ended, or the VM is done.
func (i *Instance) Backoff(ctx context.Context) bool {
	select {
	case <-time.After(20 * time.Millisecond):
		return true
	case <-ctx.Done():
	case <-i.Done():
	}
	return false
}
