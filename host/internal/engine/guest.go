//go:build linux

package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A guest is a session's VM, and the connection to its init.
type guest struct {
	*vmm.VM
	conn    *grpc.ClientConn
	machine pb.MachineServiceClient
	monitor vmm.Monitor
	link    atomic.Pointer[net.Conn] // what conn runs over
	saving  sync.Mutex               // held while the VM is stopped by this host, or about to be
	relay   relay
	hasInit atomic.Bool   // the tenant's PID 1 is the image's, and takes time to shut down
	greeted atomic.Bool   // it has been sent Boot, and so may have mounted its disk
	gone    chan struct{} // closed once the session has let go of it

	// These are under the session's lock.
	woke    bool         // it has been ready, if only under an earlier host
	ready   bool         // it has booted, and is not ending
	ending  error        // why it is, if the host is the cause
	timings []*pb.Timing // of its start, if this host saw that
}

func newGuest(vm *vmm.VM) (*guest, error) {
	g := &guest{VM: vm, monitor: monitorOf(vm), gone: make(chan struct{})}
	conn, err := grpc.NewClient("passthrough:///guest", append(rpc.DialOptions(),
		grpc.WithContextDialer(g.dial),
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
		return nil, err
	}
	g.conn, g.machine = conn, pb.NewMachineServiceClient(conn)
	return g, nil
}

func (g *guest) dial(ctx context.Context, _ string) (net.Conn, error) {
	link, err := g.Dial(ctx, protocol.VsockPort)
	if err == nil {
		g.link.Store(&link)
	}
	return link, err
}

// hangUp drops a link that the guest has forgotten, as a VMM may not.
func (g *guest) hangUp() {
	if link := g.link.Load(); link != nil {
		(*link).Close()
	}
}

// awaitSave waits for a save that is under way, and reports whether there was one.
func (g *guest) awaitSave() bool {
	idle := g.saving.TryLock()
	if !idle {
		g.saving.Lock()
	}
	defer g.saving.Unlock()
	return !idle
}

// stayConnected redials whenever the connection drops, so that the guest knows that it has a host.
// It returns an error if that takes longer than limit, and nil once the connection is closed.
func (g *guest) stayConnected(limit time.Duration) error {
	for g.conn.GetState() != connectivity.Shutdown {
		ctx, cancel := within(context.Background(), limit, fmt.Errorf("the guest did not answer within %v", limit))
		for state := g.conn.GetState(); state != connectivity.Ready && state != connectivity.Shutdown; state = g.conn.GetState() {
			g.conn.Connect()
			if !g.conn.WaitForStateChange(ctx, state) {
				cancel()
				if g.awaitSave() {
					return g.stayConnected(limit)
				}
				return context.Cause(ctx)
			}
		}
		cancel()
		g.conn.WaitForStateChange(context.Background(), connectivity.Ready)
	}
	return nil
}

// persist repeats an RPC for as long as it fails in transit.
func (g *guest) persist(ctx context.Context, rpc func() error) error {
	for {
		if err := rpc(); status.Code(err) != codes.Unavailable || ctx.Err() != nil || g.conn.GetState() == connectivity.Shutdown {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

var errExitedEarly = errors.New("the VM exited while booting")

// greet boots the guest's init, lets one go on that was suspended, or introduces a new host to one that is up.
func (g *guest) greet(ctx context.Context, request *pb.BootRequest, config Config) (*pb.BootResponse, error) {
	ctx, cancel := within(ctx, config.BootTimeout, fmt.Errorf("the guest did not answer within %v", config.BootTimeout))
	defer cancel()
	if err := g.monitor.Continue(ctx); err != nil {
		return nil, errors.Join(context.Cause(ctx), err)
	}
	for {
		// The request carries the time, so it is made only once it can be sent.
		state := g.conn.GetState()
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case state == connectivity.Shutdown:
			return nil, errExitedEarly
		case state != connectivity.Ready:
			g.conn.WaitForStateChange(ctx, state)
			continue
		}
		request.Now, request.Entropy = timestamppb.Now(), []byte(rand.Text()+rand.Text())
		if config.OrphanTimeout > 0 {
			request.OrphanTimeout = durationpb.New(config.OrphanTimeout)
		}
		g.greeted.Store(true)
		response, err := g.machine.Boot(ctx, request, grpc.WaitForReady(false))
		if kind, refused := errkind.Of(err); refused {
			return nil, kind.Errorf("%.1000s", status.Convert(err).Message())
		} else if err == nil {
			return response, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Millisecond):
		}
	}
}
