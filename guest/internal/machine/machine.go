//go:build linux

// Package machine is the guest's PID 1, which is called the init. It boots, serves the host, and shuts
// down.
//
// [Main] seals the init and the kernel, does all else that needs no session, and serves gRPC on vsock. The guest is
// then blank, and the host may save it for later sessions. The RPC Boot gives it a session: it mounts the disks
// (package disks) and completes the tenant's namespaces (package tenantns). Only then are the other RPCs accepted.
//
// This package implements MachineService and CheckpointService, and packages calls, files, ports and
// egress implement one service each.
//
// A host sends Boot again whenever it connects. That resumes a guest that Suspend has frozen for a pause or
// a snapshot.
package machine

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/guest/internal/calls"
	"github.com/waxvm/waxvm/guest/internal/checkpoints"
	"github.com/waxvm/waxvm/guest/internal/diffrelay"
	"github.com/waxvm/waxvm/guest/internal/disks"
	"github.com/waxvm/waxvm/guest/internal/egress"
	"github.com/waxvm/waxvm/guest/internal/mount"
	"github.com/waxvm/waxvm/guest/internal/ports"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/reports"
	"github.com/waxvm/waxvm/guest/internal/stopwatch"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// orphanGrace is the grace period of a shutdown that the host did not ask for.
const orphanGrace = 5 * time.Second

// A machine is the state of the init. It implements MachineService.
type machine struct {
	pb.UnimplementedMachineServiceServer
	host       *hostListener
	calls      *calls.Server
	ports      ports.Server
	egress     egress.Server
	namespaces *tenantns.Namespaces
	reports    reports.Outbox

	records     *records.Store
	checkpoints *checkpoints.Keeper
	diffs       diffrelay.Relay
	noServices  bool

	suspension suspension
	undoing    sync.Mutex // is held during an undo; the suspension's mutex is taken first

	prepareErr   error
	wasBlank     atomic.Bool // the host has sent Prepare, so this may be one of many copies
	bootOnce     sync.Once
	bootErr      error
	copyErr      error // of the work on a copy of a disk, which takes the place of a boot
	hasImageInit bool  // the host asked for the image's init
	booted       atomic.Bool
	moving       atomic.Bool // the guest has booted for a move, and runs no tenant
	moveStep     sync.Mutex  // is held while a move is staged or settled
	stopping     atomic.Bool
	stop         chan time.Duration // receives the grace period when a shutdown is requested
}

// Main is the main function of waxvm-init. It must be called on the main thread, locked to it.
// It returns an exit status, but only if this is not a guest or the VM could not be ended.
func Main() int {
	// The kernel passes on the host's waxvm=guest argument. The PID 1 of a container doesn't have it.
	if os.Getpid() != 1 || os.Getenv("waxvm") != "guest" {
		fmt.Fprintln(os.Stderr, "waxvm-init: refusing to run, as this is not PID 1 of a waxvm guest; use the waxvm command")
		return 2
	}
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	if err := run(); err != nil {
		slog.Error("can't serve the host", "error", err)
	}
	// Both VMMs exit when their guest restarts. If this fails, the exit of PID 1 also restarts the guest.
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	return 0
}

// run serves the host until a shutdown is requested. It returns with the disk flushed.
func run() error {
	stopwatch.Finish("start the init")
	listener, err := listenForHost(protocol.VsockPort)
	if err != nil {
		return err
	}
	m := &machine{stop: make(chan time.Duration, 1)}
	// The listener comes before prepare, so that the host's connection is queued and need not be retried.
	m.prepareErr = m.prepare()
	m.calls = calls.NewServer(m.egress.TrackRefusals, &m.reports)
	m.ports.Take = m.egress.Take
	m.ports.Expected = m.calls.ExpectsPort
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

// prepare runs the steps of a boot that need nothing from the host. All copies of a blank VM share their outcome,
// so they must not touch the disks, or draw any random number that a tenant relies on.
func (m *machine) prepare() error {
	return runSteps([]step{
		{"seal the init", hardenSelf},
		{"mount the kernel's file systems", func() error { return mount.All(systemMounts...) }},
		{"set the timer slack", setTimerSlack},
		{"seal the kernel", setSysctls},
		{"make the tenant's devices", stageDevices},
		{"make the shared directory", stageShared},
		{"seal the tenant's user namespace", m.prepareNamespaces},
	})
}

// boot runs the remaining steps of a boot, after which the guest can run calls.
func (m *machine) boot(request *pb.BootRequest) error {
	stopwatch.Finish("wait for the host")
	if m.wasBlank.Load() {
		stopwatch.Take() // those steps were no part of this session's start
	}
	if err := runSteps([]step{
		{"reseed its random numbers", func() error { return reseed(request.GetEntropy()) }},
		{"mount the session's disk", func() error { return m.mountSession(request) }},
		{"open the records", func() error { return m.openRecords(int(request.GetCheckpoints())) }},
		{"share the gateway's CA", func() error { return egress.ShareCA(request.GetEgress()) }},
		{"seal the tenant's namespaces", func() error { return m.startNamespaces(request) }},
		{"start the tenant's init", func() error { return m.checkImageInit(request.GetInit().GetPath()) }},
		{"start the egress relay", func() error { return m.egress.Start(context.Background(), m.namespaces, request.GetEgress()) }},
		{"start the call server", func() error { return m.calls.Start(m.namespaces, m.records, m.checkpoints) }},
	}); err != nil {
		return err
	}
	m.noServices = request.GetNoServices()
	m.startServices()
	if args := request.GetHarness(); len(args) > 0 {
		m.calls.StartHarness(args, request.GetHarnessDefaults())
	}
	m.booted.Store(true)
	return nil
}

func (m *machine) startServices() {
	if !m.noServices {
		m.calls.StartServices()
	}
}

// mountSession mounts the session's disk, and finishes the undo or the move that a crash has cut short.
func (m *machine) mountSession(request *pb.BootRequest) error {
	if err := m.mountDisk(request.GetDiskSize()); err != nil {
		return err
	}
	return disks.PrepareLayer(request.GetMove())
}

func (m *machine) mountDisk(size int64) error {
	if size == 0 && m.wasBlank.Load() {
		return errors.New("the host did not give its size")
	}
	if err := disks.MountSession(size); err != nil {
		return err
	}
	return settleUndo()
}

// shutDown ends the tenant's processes, records the results of their calls, and unmounts the disk.
func (m *machine) shutDown(grace time.Duration) {
	m.bootOnce.Do(func() {}) // waits for a boot that is under way
	if !m.booted.Load() {
		unix.Sync()
		return
	}
	disks.Thaw() // a host may have died while it was saving the VM
	m.undoing.Lock()
	defer m.undoing.Unlock()
	m.calls.BeginShutdown(tenantns.ErrStopped)
	m.namespaces.Stop(grace)
	m.calls.Close()
	m.reports.Close()
	if err := disks.Unmount(); err != nil {
		slog.Warn("the disk is flushed but still mounted", "error", err)
	}
}

// diskFailed shuts down after the disk has lost a write. The next boot replays the journal.
func (m *machine) diskFailed(err error) {
	slog.Error("the disk has failed; the host's disk may be full", "error", err)
	m.requestStop(0)
}

// requestStop makes run shut down. Only the first request counts.
func (m *machine) requestStop(grace time.Duration) {
	if m.stopping.CompareAndSwap(false, true) {
		m.stop <- grace
	}
}

// Prepare implements MachineService. The steps ran before the init began to serve, so it only reports their outcome.
func (m *machine) Prepare(_ context.Context, request *pb.PrepareRequest) (*pb.PrepareResponse, error) {
	m.wasBlank.Store(true)
	m.host.setTimeout(request.GetOrphanTimeout().AsDuration())
	return &pb.PrepareResponse{}, m.prepareErr
}

// Boot implements MachineService. The first request boots the guest. Later requests resume it if it is
// suspended, and update its clock, timeouts, defaults and egress policy.
func (m *machine) Boot(ctx context.Context, request *pb.BootRequest) (*pb.BootResponse, error) {
	if err := setClock(request.GetNow().AsTime()); err != nil {
		return nil, err
	}
	if request.GetForMove() {
		return &pb.BootResponse{}, m.bootForMove(request)
	}
	if request.GetRecoverOnly() {
		return &pb.BootResponse{}, disks.Recover()
	}
	m.host.setTimeout(request.GetOrphanTimeout().AsDuration())
	m.calls.SetTimeout(request.GetCallTimeout().AsDuration())
	m.bootOnce.Do(func() {
		if m.bootErr = m.prepareErr; m.bootErr == nil {
			m.hasImageInit = request.GetInit() != nil
			m.bootErr = m.boot(request)
		}
	})
	if m.stopping.Load() {
		return nil, errkind.Interrupted.Errorf("%v", tenantns.ErrStopped)
	}
	if m.bootErr != nil {
		return nil, m.bootErr
	}
	m.namespaces.SetDefaults(defaultsOf(request.GetSessionDefaults()))
	if err := m.resume(ctx, request); err != nil {
		return nil, err
	}
	if _, err := m.egress.Configure(ctx, &pb.ConfigureRequest{Egress: request.GetEgress()}); err != nil {
		slog.Error("can't apply the new host's egress policy", "error", err) // the host enforces it regardless
	}
	response := &pb.BootResponse{HasInit: m.hasImageInit, TakesDefaults: true, TakesCheckpoints: true, Converted: disks.HasVolume()}
	for _, lap := range stopwatch.Take() {
		response.Timings = append(response.Timings, &pb.Timing{Step: lap.Name, Took: durationpb.New(lap.Took)})
	}
	return response, nil
}

// Activity implements MachineService.
func (m *machine) Activity(context.Context, *pb.ActivityRequest) (*pb.ActivityResponse, error) {
	return &pb.ActivityResponse{Idle: durationpb.New(m.calls.Idle())}, nil
}

// WatchReports implements MachineService.
func (m *machine) WatchReports(_ *pb.WatchReportsRequest, stream pb.MachineService_WatchReportsServer) error {
	return m.reports.Watch(stream.Context(), stream.Send)
}

// Shutdown implements MachineService. It does not wait for the shutdown.
func (m *machine) Shutdown(_ context.Context, request *pb.ShutdownRequest) (*pb.ShutdownResponse, error) {
	m.requestStop(request.GetGrace().AsDuration())
	return &pb.ShutdownResponse{}, nil
}
