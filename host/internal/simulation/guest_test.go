//go:build linux

package simulation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/vmm"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A fakeGuest keeps the promises that a real init makes to its host, and no others. It has these commands:
//
//	work NAME DURATION   sleeps, and then creates the file NAME
//	ls                   prints the names of the files, each on a line
//	ls undone            prints the IDs of the calls that have been undone too, each after "undone:"
//
// The world counts each start of a command under the command's first environment entry, if it has one.
type fakeGuest struct {
	pb.UnimplementedMachineServiceServer
	pb.UnimplementedCallServiceServer
	pb.UnimplementedCheckpointServiceServer
	pb.UnimplementedEgressServiceServer
	vm    *fakeVM
	disk  *os.File // nil while the VM is blank
	third string   // the path of its third disk

	mu          cond.Mutex
	memory      guestMemory
	stopped     bool   // the VMM has stopped the VM
	stalled     bool   // its machine can't reach the volume
	hung        bool   // the guest answers nothing
	frozen      bool   // FreezeDisk is in progress
	stopping    bool   // Shutdown has been called
	tookRecords bool   // TakeRecords has been called
	onFreeze    func() // if set, FreezeDisk calls it before it answers
}

// guestMemory is what a pause saves, and a crash loses.
type guestMemory struct {
	Devices     int // the number of disks, which is fixed once the kernel has booted
	Booted      bool
	Suspended   bool
	Old         bool                 // its init knows nothing of checkpoints
	Checkpoints int                  // how many this boot keeps
	Disk        diskContents         // with the writes that have not been flushed
	Calls       map[string]*fakeCall // by ID, or else by token
	LastCall    time.Time

	CallTimeout time.Duration // as the host last said
	Rules       int           // the number of egress rules
}

type fakeCall struct {
	ID     string
	Args   []string
	Ends   time.Time
	Result result
}

// A result is how a call ended. It is zero while the call runs.
type result struct {
	Outcome pb.Outcome
	Output  string
}

var interrupted = result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED}

func newGuest(vm *fakeVM, machine vmm.Machine) (*fakeGuest, error) {
	g := &fakeGuest{vm: vm, memory: guestMemory{Devices: len(machine.Disks), Calls: map[string]*fakeCall{}}}
	g.memory.Old = vm.world.hasOldAssets()
	if machine.Saved != nil {
		text, err := os.ReadFile(machine.Saved.Path(vmm.RAMFile))
		if err = cmp.Or(err, json.Unmarshal(text, &g.memory)); err != nil {
			return nil, err
		}
		g.stopped = true
	}
	return g, nil
}

func (g *fakeGuest) register(server *grpc.Server) {
	pb.RegisterMachineServiceServer(server, g)
	pb.RegisterCallServiceServer(server, g)
	pb.RegisterCheckpointServiceServer(server, g)
	pb.RegisterEgressServiceServer(server, g)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, call := range g.memory.Calls {
		if call.Result == (result{}) {
			go g.finishLater(call)
		}
	}
}

// lock locks the guest once it is running and ready returns true. If it fails, the guest is not locked.
func (g *fakeGuest) lock(ctx context.Context, ready func() bool) error {
	g.mu.Lock()
	err := g.mu.WaitUntil(ctx, func() bool { return !g.stopped && !g.stalled && !g.hung && ready() })
	err = cmp.Or(err, ctx.Err())
	if g.vm.life.Err() != nil {
		err = status.Error(codes.Unavailable, "the VM has gone")
	}
	if err != nil {
		g.mu.Unlock()
	}
	return err
}

func (g *fakeGuest) unlock() {
	g.mu.Broadcast()
	g.mu.Unlock()
}

func always() bool { return true }

// canWrite reports whether the tenant runs and can write to the disk.
func (g *fakeGuest) canWrite() bool { return g.memory.Booted && !g.memory.Suspended && !g.frozen }

func (g *fakeGuest) flush(mounted bool) {
	g.memory.Disk.Version = fmt.Sprint(rand.Uint64())
	if err := writeDisk(g.disk, g.memory.Disk, mounted); err != nil {
		g.vm.world.fail("%v", err)
	}
}

// These are the VMM's controls.

func (g *fakeGuest) waitUntilRunning(ctx context.Context) error {
	if err := g.lock(ctx, always); err != nil {
		return err
	}
	g.mu.Unlock()
	return nil
}

func (g *fakeGuest) isStopped() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stopped
}

// stop stops the VM, and returns its memory.
func (g *fakeGuest) stop() []byte {
	g.mu.Lock()
	defer g.unlock()
	if g.memory.Booted && !g.memory.Suspended {
		g.vm.world.fail("the memory of %s is saved while its guest is not suspended", g.vm.session())
	}
	g.stopped = true
	memory, _ := json.Marshal(g.memory)
	return memory
}

func (g *fakeGuest) resume() {
	g.mu.Lock()
	defer g.unlock()
	if g.vm.life.Err() != nil {
		return
	}
	g.stopped = false
	if !g.memory.Booted {
		return
	}
	if disk, err := readDisk(g.disk); err != nil || disk.Version != g.memory.Disk.Version {
		g.vm.world.fail("the saved memory of %s runs on a disk that has changed since (%v)", g.vm.session(), err)
	}
}

// whileAlive calls do unless the VM has been killed, and keeps it from being killed meanwhile.
func (g *fakeGuest) whileAlive(do func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.vm.life.Err(); err != nil {
		return err
	}
	return do()
}

// hang makes the guest stop answering for good, like a kernel that has locked up.
func (g *fakeGuest) hang() {
	g.mu.Lock()
	defer g.unlock()
	g.hung = true
}

func (g *fakeGuest) setStalled(stalled bool) {
	g.mu.Lock()
	defer g.unlock()
	g.stalled = stalled
}

func (g *fakeGuest) isHung() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.hung
}

// These are MachineService and EgressService.

func (g *fakeGuest) Prepare(ctx context.Context, _ *pb.PrepareRequest) (*pb.PrepareResponse, error) {
	g.vm.world.delay(20 * time.Millisecond)
	if err := g.lock(ctx, always); err != nil {
		return nil, err
	}
	defer g.unlock()
	return &pb.PrepareResponse{}, nil
}

func (g *fakeGuest) Boot(ctx context.Context, request *pb.BootRequest) (*pb.BootResponse, error) {
	g.vm.world.delay(20 * time.Millisecond)
	if err := g.convert(ctx, request); err != nil {
		return nil, err
	}
	if err := g.lock(ctx, func() bool { return !g.frozen }); err != nil {
		return nil, err
	}
	defer g.unlock()
	if g.vm.isScratch() {
		g.vm.world.fail("a scratch VM was sent Boot")
	}
	if !g.memory.Booted {
		disk, err := readDisk(g.disk)
		if err != nil {
			g.vm.world.fail("the disk of %s is damaged: %v", g.vm.session(), err)
		}
		for id, recorded := range disk.Calls {
			disk.Calls[id] = cmp.Or(recorded, interrupted)
		}
		g.memory.Disk = disk
		g.memory.LastCall = time.Now()
		if request.GetForMove() || !request.GetRecoverOnly() {
			g.mountFiles(request.GetMove())
		}
		if !request.GetRecoverOnly() && !g.memory.Old {
			g.startCheckpoints(int(request.GetCheckpoints()))
		}
	}
	if g.vm.describe().Boot.Moving != request.GetForMove() {
		g.vm.world.fail("the VM of %s was started for one purpose, and booted for another", g.vm.session())
	}
	if request.GetRecoverOnly() {
		g.flush(request.GetForMove())
		return &pb.BootResponse{TakesDefaults: true}, nil
	}
	g.memory.Booted, g.memory.Suspended = true, false
	g.memory.CallTimeout = request.GetCallTimeout().AsDuration()
	g.memory.Rules = len(request.GetEgress().GetRules())
	g.flush(true)
	return &pb.BootResponse{TakesDefaults: true, TakesCheckpoints: !g.memory.Old}, nil
}

func (g *fakeGuest) Activity(ctx context.Context, _ *pb.ActivityRequest) (*pb.ActivityResponse, error) {
	g.vm.world.delay(time.Millisecond)
	if err := g.lock(ctx, always); err != nil {
		return nil, err
	}
	defer g.unlock()
	for _, call := range g.memory.Calls {
		if call.Result == (result{}) {
			return &pb.ActivityResponse{}, nil
		}
	}
	return &pb.ActivityResponse{Idle: durationpb.New(time.Since(g.memory.LastCall))}, nil
}

func (g *fakeGuest) Suspend(ctx context.Context, _ *pb.SuspendRequest) (*pb.SuspendResponse, error) {
	g.vm.world.delay(5 * time.Millisecond)
	if err := g.lock(ctx, func() bool { return !g.frozen }); err != nil {
		return nil, err
	}
	defer g.unlock()
	g.memory.Suspended = true
	g.flush(false)
	return &pb.SuspendResponse{}, nil
}

func (g *fakeGuest) FreezeDisk(stream pb.MachineService_FreezeDiskServer) error {
	if err := g.lock(stream.Context(), g.canWrite); err != nil {
		return err
	}
	g.frozen = true
	g.flush(false)
	onFreeze := g.onFreeze
	g.unlock()

	if onFreeze != nil {
		onFreeze()
	}
	_ = stream.Send(&pb.FreezeDiskResponse{CtimesAdvance: true})
	_, err := stream.Recv()
	if err := g.lock(g.vm.life, always); err != nil {
		return err
	}
	defer g.unlock()
	g.frozen = false
	g.flush(true)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (g *fakeGuest) Shutdown(ctx context.Context, _ *pb.ShutdownRequest) (*pb.ShutdownResponse, error) {
	if err := g.lock(ctx, always); err != nil {
		return nil, err
	}
	defer g.unlock()
	g.stopping = true
	go g.shutDown()
	return &pb.ShutdownResponse{}, nil
}

func (g *fakeGuest) shutDown() {
	g.vm.world.delay(20 * time.Millisecond)
	if g.lock(g.vm.life, func() bool { return !g.frozen }) != nil {
		return
	}
	for _, call := range g.memory.Calls {
		g.finish(call, interrupted)
	}
	if g.memory.Booted {
		g.flush(false)
	}
	g.vm.cancel()
	g.unlock()
}

func (g *fakeGuest) Configure(ctx context.Context, request *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	if err := g.lock(ctx, always); err != nil {
		return nil, err
	}
	defer g.unlock()
	g.memory.Rules = len(request.GetEgress().GetRules())
	return &pb.ConfigureResponse{}, nil
}

func (g *fakeGuest) Watch(_ *pb.WatchRequest, stream pb.EgressService_WatchServer) error {
	<-stream.Context().Done()
	return stream.Context().Err()
}
