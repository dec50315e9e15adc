//go:build linux

package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/memnet"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/rpc"
)

// A fakeDriver starts fake VMs for one host process.
type fakeDriver struct{ host *hostProcess }

var fakePlatform = vmm.Platform{VMM: "fake"}

func (fakeDriver) Check() error       { return nil }
func (d fakeDriver) KernelID() string { return d.host.kernel }

func (d fakeDriver) Platform() vmm.Platform {
	if d.host.machine != nil {
		return d.host.machine.platform
	}
	return fakePlatform
}

func (d fakeDriver) Start(ctx context.Context, machine vmm.Machine) (instance.VM, error) {
	w := d.host.world
	w.delay(5 * time.Millisecond)
	if d.host.isDead() {
		return nil, errDead
	}
	vm, err := w.newVM(d.host.machine, machine)
	if err != nil {
		return nil, err
	}
	w.delay(30 * time.Millisecond)
	if d.host.isDead() {
		return nil, errDead // and the VM is left behind
	}
	if err := cmp.Or(context.Cause(ctx), vm.life.Err()); err != nil {
		vm.kill()
		<-vm.exited
		return nil, fmt.Errorf("the VMM did not start: %w", err)
	}
	return newHandle(d.host, vm), nil
}

func (d fakeDriver) Adopt(dir string) (instance.VM, error) {
	if d.host.isDead() {
		return nil, errDead
	}
	w := d.host.world
	w.mu.Lock()
	defer w.mu.Unlock()
	if vm := w.vms[dir]; vm != nil {
		return newHandle(d.host, vm), nil
	}
	return nil, os.RemoveAll(dir)
}

// A fakeVM is a VMM's process. It outlives the host that started it.
type fakeVM struct {
	world    *world
	machine  *machine // nil outside a fleet
	dir      string   // these four are guarded by world.mu
	fenced   bool
	record   vmm.Record
	diskInfo fs.FileInfo
	lock     int // a copy of the descriptor that locks the disk, or -1 while the VM is blank
	guest    *fakeGuest
	server   *grpc.Server
	listener *memnet.Listener
	conns    connections

	life   context.Context // ends when the VM is killed or shuts down
	cancel context.CancelFunc
	exited chan struct{} // closed a little later, when the process has gone
}

// newVM also checks the promises that concern all VMs together.
func (w *world) newVM(on *machine, machine vmm.Machine) (_ *fakeVM, err error) {
	vm := &fakeVM{
		world: w, machine: on, lock: -1, dir: machine.Dir, record: vmm.Record{Boot: machine.Boot, Started: time.Now()},
		server: newGuestServer(), listener: memnet.Listen(), exited: make(chan struct{}),
	}
	vm.life, vm.cancel = context.WithCancel(context.Background())
	if vm.guest, err = newGuest(vm, machine); err != nil {
		return nil, err
	}
	if !machine.Blank {
		if err := vm.openDisk(machine); err != nil {
			return nil, err
		}
	}
	vm.checkMemory("the machine", w.config.MaxMemory, func(other *fakeVM) bool { return other.machine == on })
	if !machine.Blank && w.projectMemory > 0 {
		vm.checkMemory("the project", w.projectMemory, func(other *fakeVM) bool { return !other.record.Boot.Blank && !other.fenced && other.life.Err() == nil })
	}
	w.logf("the VM of %s starts; restored: %v", vm.session(), machine.Saved != nil)
	w.mu.Lock()
	w.vms[vm.dir] = vm
	w.boots++
	onBoot := w.onBoot
	w.mu.Unlock()
	if onBoot != nil {
		onBoot(vm)
	}
	go vm.run()
	return vm, nil
}

// checkMemory checks that a new VM fits beside those that count against a limit. It calls counts with world.mu held.
func (vm *fakeVM) checkMemory(whose string, limit int64, counts func(*fakeVM) bool) {
	w, memory := vm.world, vm.record.Boot.Memory
	w.mu.Lock()
	for _, other := range w.vms {
		if counts(other) {
			memory += other.record.Boot.Memory
		}
	}
	w.mu.Unlock()
	if limit >= 0 && memory > limit {
		w.fail("with %s, the VMs of %s have %d MiB, and the limit is %d", vm.session(), whose, memory>>20, limit>>20)
	}
}

// openDisk gives the VM a session's disk and its lock.
func (vm *fakeVM) openDisk(machine vmm.Machine) error {
	if devices := vm.guest.memory.Devices; devices != len(machine.Disks) {
		vm.world.fail("a guest that booted with %d disks is given %d", devices, len(machine.Disks))
	}
	disk, err := os.OpenFile(machine.Disks[0].Path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	info, _ := disk.Stat()
	lock, err := unix.FcntlInt(machine.Lock.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		disk.Close()
		return err
	}
	w := vm.world
	w.mu.Lock()
	shared := slices.ContainsFunc(slices.Collect(maps.Values(w.vms)), func(other *fakeVM) bool {
		return other.dir == machine.Dir || os.SameFile(other.diskInfo, info)
	})
	vm.guest.disk, vm.guest.third, vm.diskInfo, vm.lock = disk, machine.Disks[2].Path, info, lock
	w.mu.Unlock()
	if shared {
		w.fail("two VMs share the disk %s", disk.Name())
	}
	return nil
}

func (vm *fakeVM) describe() vmm.Record {
	vm.world.mu.Lock()
	defer vm.world.mu.Unlock()
	return vm.record
}

// newGuestServer returns a server that accepts the host's pings, as a real guest's does.
func newGuestServer() *grpc.Server {
	acceptPings := grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second})
	return grpc.NewServer(append(rpc.ServerOptions(), acceptPings)...)
}

func (vm *fakeVM) session() string {
	vm.world.mu.Lock()
	defer vm.world.mu.Unlock()
	return filepath.Base(filepath.Dir(vm.dir))
}

// isScratch reports whether the VM works on a copy that no session has yet.
func (vm *fakeVM) isScratch() bool {
	vm.world.mu.Lock()
	defer vm.world.mu.Unlock()
	return !vm.record.Boot.Blank && filepath.Base(filepath.Dir(filepath.Dir(vm.dir))) == "blank-vms"
}

func (vm *fakeVM) run() {
	vm.guest.register(vm.server)
	go func() { _ = vm.server.Serve(vm.listener) }()
	<-vm.life.Done()
	vm.server.Stop()
	w := vm.world
	w.delay(5 * time.Millisecond)
	w.logf("the VM of %s has exited", vm.session())
	w.mu.Lock()
	defer w.mu.Unlock()
	if vm.lock >= 0 {
		vm.guest.disk.Close()
		unix.Close(vm.lock)
	}
	os.RemoveAll(vm.dir)
	delete(w.vms, vm.dir)
	close(vm.exited)
}

// kill stops the guest at once, and loses what it has not flushed.
func (vm *fakeVM) kill() {
	vm.guest.mu.Lock()
	defer vm.guest.mu.Unlock()
	vm.cancel()
	vm.conns.cut()
}

// A handle is one host process's control of a fakeVM.
type handle struct {
	vm      *fakeVM
	control context.Context // ends when the host releases the VM or dies
	release context.CancelFunc
	done    chan struct{}
}

func newHandle(p *hostProcess, vm *fakeVM) *handle {
	h := &handle{vm: vm, done: make(chan struct{})}
	h.control, h.release = context.WithCancel(p.life)
	go func() {
		defer close(h.done)
		select {
		case <-vm.exited:
		case <-h.control.Done():
		}
	}()
	return h
}

func (h *handle) Describe() vmm.Record   { return h.vm.describe() }
func (h *handle) PID() int               { return 0 }
func (h *handle) CPUTime() time.Duration { return 0 }
func (h *handle) Resident() int64        { return 1 << 20 }
func (h *handle) SaveSize() int64        { return 1 << 20 }
func (h *handle) Done() <-chan struct{}  { return h.done }

func (h *handle) Kill() {
	if h.control.Err() == nil {
		h.vm.kill()
	}
}

func (h *handle) Release() {
	h.release()
	<-h.done
}

func (h *handle) Dial(ctx context.Context, _ uint32) (net.Conn, error) {
	if err := h.vm.guest.waitUntilRunning(ctx); err != nil {
		return nil, err
	}
	conn, err := h.vm.listener.Dial(ctx)
	if err != nil {
		return nil, err
	}
	h.vm.conns.add(conn)
	context.AfterFunc(h.control, func() { conn.Close() })
	return vsockConn{conn, h.vm.guest}, nil
}

// A vsockConn is the host's end of a connection to a guest. Nothing arrives from a guest that has hung, not even the answer to a ping.
type vsockConn struct {
	net.Conn
	guest *fakeGuest
}

func (c vsockConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if err != nil || !c.guest.isHung() {
			return n, err
		}
	}
}

// command takes the time that a VMM takes to answer, and fails if either end has gone meanwhile.
func (h *handle) command(ctx context.Context, takes time.Duration) error {
	h.vm.world.delay(takes)
	if h.control.Err() != nil || h.vm.life.Err() != nil {
		return errors.New("the VMM has gone")
	}
	return context.Cause(ctx)
}

func (h *handle) Save(ctx context.Context, dir string) (vmm.Saved, error) {
	saved := vmm.NewSaved(dir, "fake")
	if err := h.command(ctx, time.Millisecond); err != nil {
		return saved, err
	}
	memory := h.vm.guest.stop()
	h.vm.conns.cut()
	if err := h.command(ctx, 50*time.Millisecond); err != nil {
		return saved, err
	}
	if h.vm.world.diskIsFull() {
		return saved, unix.ENOSPC
	}
	return saved, os.WriteFile(saved.Path(vmm.RAMFile), memory, 0o400)
}

func (h *handle) Continue(ctx context.Context) error {
	if !h.vm.guest.isStopped() {
		return nil
	}
	if err := h.command(ctx, time.Millisecond); err != nil {
		return err
	}
	h.vm.guest.resume()
	return nil
}

// Assign takes two steps, as the real one does. The host can die between them.
func (h *handle) Assign(ctx context.Context, machine vmm.Machine) error {
	vm, w := h.vm, h.vm.world
	if err := h.command(ctx, time.Millisecond); err != nil {
		return err
	}
	if record := vm.describe(); !record.Boot.Blank || record.Boot.CPUs != machine.CPUs || record.Boot.Memory != machine.Memory {
		w.fail("the VM %+v was assigned to %+v", record.Boot, machine.Boot)
	}
	if err := vm.guest.whileAlive(func() error { return vm.openDisk(machine) }); err != nil {
		return err
	}
	if err := h.command(ctx, 5*time.Millisecond); err != nil {
		return err
	}
	return vm.guest.whileAlive(func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if err := os.Rename(vm.dir, machine.Dir); err != nil {
			return err
		}
		delete(w.vms, vm.dir)
		vm.dir, vm.record = machine.Dir, vmm.Record{Boot: machine.Boot, Started: time.Now()}
		w.vms[vm.dir] = vm
		return nil
	})
}
