//go:build linux

package simulation

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/memnet"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/host/internal/state"
)

// A world is one machine: a state directory, the VMs that run on it, and one host process after another.
// It must be made inside a synctest bubble. When the test ends, it closes the host, kills the VMs, and checks for leaks.
type world struct {
	t      *testing.T
	dir    string
	config engine.Config // for each host; the world fills in the directory and the fakes
	kernel string        // for each host
	fleet  *fakeFleet    // nil unless the world has several machines

	projectMemory int64 // if set, the default project's limit, which the world then checks

	client *host.Host // a remote client, which reconnects to whichever host is running

	mu        cond.Mutex
	random    *rand.Rand // for the fakes' delays
	process   *hostProcess
	vms       map[string]*fakeVM // by their directories, until they have exited
	runs      map[string]int     // how often each command has started, by its name
	boots     int                // how many VMs have started
	events    []events.Event     // of all the hosts
	log       bytes.Buffer       // is printed if the test fails
	storage   storageFaults
	oldAssets bool          // a guest that boots now knows nothing of checkpoints
	onBoot    func(*fakeVM) // if set, is called with each new VM before it runs
}

// A hostProcess is one run of the host. Once it is dead, nothing that it does has any effect.
type hostProcess struct {
	world    *world
	machine  *machine // nil outside a fleet
	kernel   string   // the ID of the guests' kernel
	server   *server.Local
	listener *memnet.Listener // for the operator's other processes
	network  *memnet.Listener // for clients with keys
	life     context.Context  // ends when the process dies
	die      context.CancelFunc
	clients  connections
}

// newWorld starts a host with these settings. Unless they limit memory, there is no limit.
func newWorld(t *testing.T, seed uint64, config engine.Config) *world {
	w := newEmptyWorld(t, seed, config)
	must(t, w.startHost())
	w.connect()
	return w
}

func newEmptyWorld(t *testing.T, seed uint64, config engine.Config) *world {
	w := &world{
		t: t, dir: newStateDir(t), config: config,
		random: rand.New(rand.NewPCG(seed, 0)), vms: map[string]*fakeVM{}, runs: map[string]int{},
	}
	w.config.MaxMemory = cmp.Or(config.MaxMemory, -1)
	return w
}

func (w *world) connect() {
	client, err := host.ConnectWith(w.dial)
	must(w.t, err)
	w.client = client
	w.t.Cleanup(w.end)
}

// newProcess returns a process that has yet to open its host, and the settings for that.
func (w *world) newProcess(on *machine) (*hostProcess, engine.Config) {
	p := &hostProcess{world: w, machine: on, kernel: w.kernel, listener: memnet.Listen(), network: memnet.Listen()}
	p.life, p.die = context.WithCancel(context.Background())
	config := w.config
	config.Dir, config.Assets, config.Driver, config.FS = w.dir, fakeAssets, fakeDriver{p}, fakeFS{state.OS, p}
	config.Logger = slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config.OnEvent = func(event events.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !p.isDead() {
			w.events = append(w.events, event)
		}
	}
	w.logf("a host starts")
	return p, config
}

func (p *hostProcess) serve() {
	go func() { _ = p.server.Serve(p.life, p.listener) }()
	go func() { _ = p.server.ServeNetwork(p.life, p.network) }()
}

// startHost opens the state directory with a new host process. The previous one must have been stopped.
func (w *world) startHost() error {
	p, config := w.newProcess(nil)
	e, err := engine.Open(config)
	if err != nil {
		p.die()
		return err
	}
	p.server = server.NewLocal(e, nil)
	p.serve()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.process = p
	return nil
}

// stopHost closes the host, and waits until it has ended. A host that is dead already only has its goroutines collected.
func (w *world) stopHost() {
	if w.fleet != nil {
		for _, m := range w.fleet.machines {
			m.stop()
		}
		return
	}
	p := w.host()
	_ = p.server.Close() // it can only fail to unlock, and then the next host fails to start
	p.kill()
}

func (w *world) restartHost() {
	w.stopHost()
	must(w.t, w.startHost())
}

func (w *world) host() *hostProcess {
	if w.fleet != nil {
		return w.fleet.anyHost(w)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.process
}

// kill is SIGKILL. From now on the process's file operations fail, its VMs ignore it, and its connections are closed.
func (p *hostProcess) kill() {
	p.die()
	p.clients.cut()
}

func (p *hostProcess) isDead() bool { return p.life.Err() != nil }

var errDead = errors.New("the host process is dead")

func (w *world) dial(ctx context.Context) (net.Conn, error) {
	p := w.host()
	return p.dial(ctx, p.listener)
}

func (w *world) dialNetwork(ctx context.Context) (net.Conn, error) {
	p := w.host()
	return p.dial(ctx, p.network)
}

func (p *hostProcess) dial(ctx context.Context, listener *memnet.Listener) (net.Conn, error) {
	conn, err := listener.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return p.attach(conn), nil
}

// attach makes a connection share the fate of the process, and of its machine.
func (p *hostProcess) attach(conn net.Conn) net.Conn {
	if p.machine != nil {
		conn = p.machine.wrap(conn)
	}
	p.clients.add(conn)
	if p.isDead() {
		conn.Close()
	}
	return conn
}

// localClient returns a client like the one that host.Open returns, for the current host process.
func (w *world) localClient() *host.Host {
	h, err := host.ConnectWith(w.host().server.Dial)
	must(w.t, err)
	w.t.Cleanup(func() { h.Close() })
	return h
}

// delay sleeps for a random time up to limit. The fakes call it wherever the real thing takes time.
func (w *world) delay(limit time.Duration) {
	w.mu.Lock()
	d := time.Duration(w.random.Int64N(int64(limit)))
	w.mu.Unlock()
	time.Sleep(d)
}

// runningVMs returns the VMs in the order of their sessions' names.
func (w *world) runningVMs() (vms []*fakeVM) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, dir := range slices.Sorted(maps.Keys(w.vms)) {
		vms = append(vms, w.vms[dir])
	}
	return vms
}

func (w *world) setOnBoot(onBoot func(*fakeVM)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.onBoot = onBoot
}

func (w *world) setOldAssets(old bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.oldAssets = old
}

func (w *world) hasOldAssets() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.oldAssets
}

// timesRun returns how often any guest has started the command with this name.
func (w *world) timesRun(name string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.runs[name]
}

// Write adds to the world's log.
func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) logText() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *world) logf(format string, args ...any) {
	fmt.Fprintf(w, "%s %s\n", time.Now().Format("15:04:05.000000"), fmt.Sprintf(format, args...))
}

// fail reports a broken promise. Unlike t.Fatal, it can be called from any goroutine.
func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.logf("FAILED: "+format, args...)
	w.t.Errorf(format, args...)
}

// end stops everything. The bubble then fails the test if any goroutine is left.
func (w *world) end() {
	w.client.Close()
	w.stopHost()
	for _, vm := range w.runningVMs() {
		vm.kill()
		<-vm.exited
	}
	time.Sleep(time.Hour) // for every timer to fire
	if open := descriptorsIn(w.dir); len(open) > 0 {
		w.fail("these files are still open: %q", open)
	}
	if w.t.Failed() {
		w.t.Logf("the world's log:\n%s", &w.log)
	}
}

func descriptorsIn(dir string) (paths []string) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if path, _ := os.Readlink(link); strings.HasPrefix(path, dir+"/") {
			paths = append(paths, path)
		}
	}
	return paths
}

// connections is a set of connections that can all be cut.
type connections struct {
	mu   sync.Mutex
	open []net.Conn
}

func (c *connections) add(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = append(c.open, conn)
}

// cut closes the connections, and reports whether there were any.
func (c *connections) cut() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.open {
		conn.Close()
	}
	hadAny := len(c.open) > 0
	c.open = nil
	return hadAny
}
