//go:build linux

// Package machine is the life of a guest's PID 1: boot, serve the host, shut down.
package machine

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/guest/internal/calls"
	"github.com/waxvm/waxvm/guest/internal/egress"
	"github.com/waxvm/waxvm/guest/internal/ports"
	"github.com/waxvm/waxvm/guest/internal/space"
	"github.com/waxvm/waxvm/guest/internal/stopwatch"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// orphanGrace is the grace period of a shutdown that no host asked for.
const orphanGrace = 5 * time.Second

type machine struct {
	pb.UnimplementedMachineServiceServer
	host   *hostListener
	calls  *calls.Server
	ports  ports.Server
	egress egress.Server
	space  *space.Space

	suspension suspension

	bootOnce sync.Once
	bootErr  error
	hasInit  bool // the tenant's PID 1 is the image's
	booted   atomic.Bool
	stopping atomic.Bool
	stop     chan time.Duration // the grace period of the shutdown that is wanted
}

// Run serves the host until it is time to shut down, and returns with the disk flushed.
func Run() error {
	stopwatch.Finish("start the init")
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, protocol.VsockPort, nil)
	if err != nil {
		return err
	}
	// The kernel takes the host's connection meanwhile, so no time is lost between two of its tries.
	m := &machine{stop: make(chan time.Duration, 1), bootErr: prepare()}
	m.calls, m.ports.Take = calls.NewServer(m.egress.NoteRefusals), m.egress.Take
	m.host = watchHost(listener, func() { m.requestStop(orphanGrace) })

	server := m.newServer()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(m.host) }()
	select {
	case err = <-failed:
		m.shutDown(orphanGrace)
	case grace := <-m.stop:
		m.shutDown(grace)
	}
	return err
}

// prepare is the part of a boot that needs no word from the host, and leaves the disks alone.
func prepare() error {
	return runSteps([]step{
		{"seal the init", hardenSelf},
		{"mount the kernel's file systems", func() error { return mountAll(systemMounts...) }},
		{"calm its timers", slackenTimers},
		{"seal the kernel", setSysctls},
	})
}

// boot takes a prepared machine to one that runs calls.
func (m *machine) boot(request *pb.BootRequest) error {
	stopwatch.Finish("meet the host")
	if err := runSteps([]step{
		{"mount the session's disk", mountSessionDisk},
		{"make the tenant's devices", stageDevices},
		{"make the shared directory", stageShared},
		{"seal the tenant's space", func() (err error) {
			m.space, err = space.Start(m.spaceConfig(request))
			m.ports.Space = m.space
			return err
		}},
		{"start the tenant's init", func() error { return m.checkInit(request.GetInit().GetPath()) }},
		{"relay egress", func() error { return m.egress.Start(context.Background(), m.space, request.GetEgress()) }},
		{"take calls", func() error { return m.calls.Start(m.space, recordsDir, m.diskFailed) }},
	}); err != nil {
		return err
	}
	if args := request.GetHarness(); len(args) > 0 {
		m.calls.StartHarness(args)
	}
	m.booted.Store(true)
	return nil
}

func (m *machine) shutDown(grace time.Duration) {
	m.bootOnce.Do(func() {}) // waits for a boot that is under way
	if !m.booted.Load() {
		unix.Sync()
		return
	}
	thawDisk() // a host may have died in the middle of a save
	m.calls.Interrupt(space.ErrStopped)
	m.space.Stop(grace)
	m.calls.Close()
	if err := unmountDisks(); err != nil {
		slog.Warn("the disk is flushed but still mounted", "error", err)
	}
}

// diskFailed ends a boot whose writes can no longer be trusted. The next one starts from the journal.
func (m *machine) diskFailed(err error) {
	slog.Error("the disk has failed, as it does when the host's is full", "error", err)
	m.requestStop(0)
}

func (m *machine) requestStop(grace time.Duration) {
	if m.stopping.CompareAndSwap(false, true) {
		m.stop <- grace
	}
}

func (m *machine) Boot(ctx context.Context, request *pb.BootRequest) (*pb.BootResponse, error) {
	if err := setClock(request.GetNow().AsTime()); err != nil {
		return nil, err
	}
	if request.GetRecoverOnly() {
		return &pb.BootResponse{}, recoverSessionDisk()
	}
	m.host.setTimeout(request.GetOrphanTimeout().AsDuration())
	m.calls.SetTimeout(request.GetCallTimeout().AsDuration())
	m.bootOnce.Do(func() {
		if m.bootErr == nil {
			m.bootErr, m.hasInit = m.boot(request), request.GetInit() != nil
		}
	})
	if m.stopping.Load() {
		return nil, errkind.Interrupted.Errorf("%v", space.ErrStopped)
	}
	if m.bootErr != nil {
		return nil, m.bootErr
	}
	if err := m.resume(ctx, request); err != nil {
		return nil, err
	}
	if _, err := m.egress.Configure(ctx, &pb.ConfigureRequest{Egress: request.GetEgress()}); err != nil {
		slog.Error("can't take the new host's egress policy", "error", err) // which that host enforces anyway
	}
	response := &pb.BootResponse{HasInit: m.hasInit}
	for _, lap := range stopwatch.Take() {
		response.Timings = append(response.Timings, &pb.Timing{Step: lap.Name, Took: durationpb.New(lap.Took)})
	}
	return response, nil
}

func (m *machine) Activity(context.Context, *pb.ActivityRequest) (*pb.ActivityResponse, error) {
	return &pb.ActivityResponse{Idle: durationpb.New(m.calls.Idle())}, nil
}

func (m *machine) Shutdown(_ context.Context, request *pb.ShutdownRequest) (*pb.ShutdownResponse, error) {
	m.requestStop(request.GetGrace().AsDuration())
	return &pb.ShutdownResponse{}, nil
}
