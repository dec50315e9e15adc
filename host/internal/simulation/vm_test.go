//go:build linux

package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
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

func (fakeDriver) Check() error           { return nil }
func (fakeDriver) Platform() vmm.Platform { return fakePlatform }

func (d fakeDriver) Start(ctx context.Context, machine vmm.Machine) (instance.VM, error) {
	w := d.host.world
	w.delay(5 * time.Millisecond)
	if d.host.isDead() {
		return nil, errDead
	}
	vm, err := w.newVM(machine)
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
	dir      string
	record   vmm.Record
	diskInfo fs.FileInfo
	lock     int // a copy of the descriptor that locks the disk
	guest    *fakeGuest
	server   *grpc.Server
	listener *memnet.Listener
	conns    connections

	life   context.Context // ends when the VM is killed or shuts down
	cancel context.CancelFunc
	exited chan struct{} // closed a little later, when the process has gone
}

// newVM also checks the promises that concern all VMs together.
func (w *world) newVM(machine vmm.Machine) (_ *fakeVM, err error) {
	vm := &fakeVM{
		world: w, dir: machine.Dir, record: vmm.Record{Boot: machine.Boot, Started: time.Now()},
		server: newGuestServer(), listener: memnet.Listen(), exited: make(chan struct{}),
	}
	vm.life, vm.cancel = context.WithCancel(context.Background())
	if vm.guest, err = newGuest(vm, machine); err != nil {
		return nil, err
	}
	vm.diskInfo, _ = vm.guest.disk.Stat()
	if vm.lock, err = unix.FcntlInt(machine.Lock.Fd(), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, err
	}

	memory := machine.Memory
	for _, other := range w.runningVMs() {
		memory += other.record.Boot.Memory
		if other.dir == vm.dir || os.SameFile(other.diskInfo, vm.diskInfo) {
			w.fail("two VMs share the disk of %s", vm.session())
		}
	}
	if limit := w.config.MaxMemory; limit >= 0 && memory > limit {
		w.fail("with %s, the VMs have %d MiB, and the limit is %d", vm.session(), memory>>20, limit>>20)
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

// newGuestServer returns a server that accepts the host's pings, as a real guest's does.
func newGuestServer() *grpc.Server {
	acceptPings := grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second})
	return grpc.NewServer(append(rpc.ServerOptions(), acceptPings)...)
}

func (vm *fakeVM) session() string { return filepath.Base(filepath.Dir(vm.dir)) }

func (vm *fakeVM) run() {
	vm.guest.register(vm.server)
	go func() { _ = vm.server.Serve(vm.listener) }()
	<-vm.life.Done()
	vm.server.Stop()
	w := vm.world
	w.delay(5 * time.Millisecond)
	w.logf("the VM of %s has exited", vm.session())
	vm.guest.disk.Close()
	unix.Close(vm.lock)
	w.mu.Lock()
	defer w.mu.Unlock()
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

func (h *handle) Describe() vmm.Record   { return h.vm.record }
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
