//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/fleet"
	"github.com/waxvm/waxvm/host/internal/memnet"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// A fakeFleet makes a world several machines, whose state directory is their volume. It also stands in for Kubernetes.
type fakeFleet struct {
	machines []*machine

	mu        cond.Mutex // also guards the machines' faults
	leases    map[string]fleet.Lease
	apiIsAway bool
}

// A machine runs one node after another.
type machine struct {
	world    *world
	name     string // which is also its address
	dir      string
	platform vmm.Platform

	// These are guarded by the fleet's mu.
	process *hostProcess
	node    *fleet.Node
	peers   *memnet.Listener
	silence silence
	files   []*os.File // that it has opened on the volume
}

// A silence is what a machine can't reach. Whatever tries to, waits.
type silence struct{ volume, network bool }

// newFleetWorld starts three nodes with these settings. The world's client reaches any that is ready, as through a Service.
func newFleetWorld(t *testing.T, seed uint64, config engine.Config) *world {
	w := newEmptyWorld(t, seed, config)
	w.fleet = &fakeFleet{leases: map[string]fleet.Lease{}}
	for _, name := range []string{"n1", "n2", "n3"} {
		m := &machine{world: w, name: name, dir: t.TempDir(), platform: fakePlatform}
		w.fleet.machines = append(w.fleet.machines, m)
		must(t, m.start())
	}
	w.connect()
	return w
}

// start joins the fleet with a new process. The previous one must have been stopped.
func (m *machine) start() error {
	w, f := m.world, m.world.fleet
	p, config := w.newProcess(m)
	config.Dir, config.Logger = m.dir, config.Logger.With("node", m.name)
	node := fleet.New(fleet.Options{
		Name: m.name, Address: m.name, Volume: w.dir, Registry: fakeRegistry{p},
		Dial: func(ctx context.Context, address string) (net.Conn, error) { return f.dial(ctx, p, address) },
	})
	var err error
	if p.server, err = node.Open(config); err != nil {
		node.Close()
		p.die()
		return err
	}
	peers := memnet.Listen()
	p.serve()
	go func() {
		_ = node.ServePeers(p.life, peers)
		if node.Lost() != nil { // the daemon would join again
			p.kill()
		}
	}()
	f.mu.Lock()
	defer f.mu.Unlock()
	m.process, m.node, m.peers = p, node, peers
	return nil
}

func (m *machine) current() (*hostProcess, *fleet.Node) {
	f := m.world.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	return m.process, m.node
}

// stop closes the node, and waits until it has ended.
func (m *machine) stop() {
	p, node := m.current()
	_ = p.server.Close() // it can only fail to unlock
	node.Close()
	p.kill()
	for _, vm := range m.vms() { // a VM dies with its daemon
		vm.kill()
		<-vm.exited
	}
}

// kill is the loss of the machine, once the volume has noticed it.
func (m *machine) kill() {
	p, _ := m.current()
	p.kill()
	for _, vm := range m.vms() {
		vm.kill()
	}
	m.loseLocks()
}

func (m *machine) vms() []*fakeVM {
	return slices.DeleteFunc(m.world.runningVMs(), func(vm *fakeVM) bool { return vm.machine != m })
}

func (m *machine) client() *host.Host {
	h, err := host.ConnectWith(func(ctx context.Context) (net.Conn, error) {
		p, _ := m.current()
		return p.dial(ctx, p.listener)
	})
	must(m.world.t, err)
	m.world.t.Cleanup(func() { h.Close() })
	return h
}

// anyHost returns a random node that is ready, or else any.
func (f *fakeFleet) anyHost(w *world) *hostProcess {
	var ready []*hostProcess
	for _, m := range f.machines {
		if p, node := m.current(); !p.isDead() && node.Ready() == nil && !m.isSilent(func(s silence) bool { return s.network }) {
			ready = append(ready, p)
		}
	}
	if len(ready) == 0 {
		p, _ := f.machines[0].current()
		return p
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return ready[w.random.IntN(len(ready))]
}

func (f *fakeFleet) dial(ctx context.Context, from *hostProcess, address string) (net.Conn, error) {
	f.mu.Lock()
	to := f.machines[slices.IndexFunc(f.machines, func(m *machine) bool { return m.name == address })]
	p, peers := to.process, to.peers
	f.mu.Unlock()
	if p == nil {
		return nil, unix.ECONNREFUSED
	}
	conn, err := p.dial(ctx, peers)
	if err != nil {
		return nil, err
	}
	return from.attach(conn), nil
}

func (m *machine) setSilence(s silence) {
	f := m.world.fleet
	f.mu.Lock()
	m.silence = s
	f.mu.Broadcast()
	f.mu.Unlock()
	for _, vm := range m.vms() {
		vm.guest.setStalled(s.volume)
	}
}

func (m *machine) isSilent(part func(silence) bool) bool {
	f := m.world.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	return part(m.silence)
}

func (m *machine) waitUntilHeard(ctx context.Context, part func(silence) bool) error {
	f := m.world.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mu.WaitUntil(ctx, func() bool { return !part(m.silence) })
}

// waitForVolume holds up an operation on a path, as a hard mount does.
func (p *hostProcess) waitForVolume(path string) {
	if p.machine != nil && strings.HasPrefix(path, p.world.dir) {
		_ = p.machine.waitUntilHeard(p.life, func(s silence) bool { return s.volume }) // the caller checks for death
	}
}

// noteOpenFile lets loseLocks find a file.
func (p *hostProcess) noteOpenFile(file *os.File) {
	if p.machine == nil || !strings.HasPrefix(file.Name(), p.world.dir) {
		return
	}
	f := p.world.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	p.machine.files = append(slices.DeleteFunc(p.machine.files, isClosed), file)
}

func isClosed(file *os.File) bool {
	raw, _ := file.SyscallConn()
	return raw.Control(func(uintptr) {}) != nil
}

// loseLocks does what an NFS server does to a machine that has been silent for too long. It frees the machine's locks,
// and from then on refuses the writes through the files that were open. Files that the machine opens later work.
func (m *machine) loseLocks() {
	for _, vm := range m.vms() {
		vm.fence()
	}
	f := m.world.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, file := range m.files {
		raw, _ := file.SyscallConn()
		_ = raw.Control(func(fd uintptr) { reopenReadOnly(int(fd)) }) // it fails if the file is closed
	}
	m.files = nil
}

func reopenReadOnly(fd int) {
	if other, err := unix.Open(fmt.Sprint("/proc/self/fd/", fd), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup3(other, fd, unix.O_CLOEXEC)
		unix.Close(other)
	}
}

// fence takes the VM's disk away. A guest acknowledges nothing that it has not flushed, so it is as good as hung.
func (vm *fakeVM) fence() {
	vm.guest.hang()
	vm.world.mu.Lock()
	defer vm.world.mu.Unlock()
	if vm.lock >= 0 && vm.world.vms[vm.dir] == vm {
		reopenReadOnly(vm.lock)
	}
	vm.diskInfo, vm.fenced = nil, true
}

// A silenceableConn carries nothing while its machine is cut off from the network.
type silenceableConn struct {
	net.Conn
	machine *machine
	open    context.Context
	close   func() error
}

func (m *machine) wrap(conn net.Conn) net.Conn {
	open, cancel := context.WithCancel(context.Background())
	return silenceableConn{conn, m, open, sync.OnceValue(func() error {
		cancel()
		return conn.Close()
	})}
}

func (c silenceableConn) wait() error {
	return c.machine.waitUntilHeard(c.open, func(s silence) bool { return s.network })
}

func (c silenceableConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.wait() != nil {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c silenceableConn) Write(p []byte) (int, error) {
	if c.wait() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (c silenceableConn) Close() error { return c.close() }

// A fakeRegistry is the fleet's Leases, as one process reaches them.
type fakeRegistry struct{ host *hostProcess }

func (r fakeRegistry) use(ctx context.Context, do func(leases map[string]fleet.Lease)) error {
	f := r.host.world.fleet
	r.host.world.delay(10 * time.Millisecond)
	if err := r.host.machine.waitUntilHeard(ctx, func(s silence) bool { return s.network }); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.apiIsAway || r.host.isDead() {
		return errors.New("the API server can't be reached")
	}
	do(f.leases)
	return nil
}

func (r fakeRegistry) Renew(ctx context.Context, member fleet.Member) error {
	return r.use(ctx, func(leases map[string]fleet.Lease) {
		leases[member.ID] = fleet.Lease{Member: member, Renewed: time.Now()}
	})
}

func (r fakeRegistry) List(ctx context.Context) (all []fleet.Lease, _ error) {
	err := r.use(ctx, func(leases map[string]fleet.Lease) { all = slices.Collect(maps.Values(leases)) })
	return all, err
}

func (r fakeRegistry) Delete(ctx context.Context, id string) error {
	return r.use(ctx, func(leases map[string]fleet.Lease) { delete(leases, id) })
}

func (f *fakeFleet) setAPIAway(away bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.apiIsAway = away
}
