//go:build linux

// Package engine owns a directory of sessions and their VMs.
//
// It is used through gRPC's interfaces alone, as a SessionService and as a connection that leads to
// the guests. So package host needs one implementation for a directory that it opens and for a daemon.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Config is host.Config, which documents it.
type Config struct {
	Dir           string
	Throwaway     bool
	Assets        string
	VMM           string
	Accel         string
	Jail          string
	Firecracker   string
	QEMU          string
	Egress        outbound.Gateway
	BootTimeout   time.Duration
	SleepGrace    time.Duration
	OrphanTimeout time.Duration
	MaxMemory     int64
	MaxBoots      int
	MinFreeDisk   int64
	Cgroup        string
	Logger        *slog.Logger
	OnEvent       func(Event)
}

var errClosed = errkind.Closed.Errorf("the host has been closed")

// An Engine is an open directory of sessions.
type Engine struct {
	pb.UnimplementedSessionServiceServer
	config     Config
	assets     assets.Dir
	arch       string // the guests'
	driver     vmm.Driver
	choice     vmm.Info
	store      *state.Store
	gatewayDir string

	life  context.Context // ends at Close
	end   context.CancelCauseFunc
	work  sync.WaitGroup // all that Close waits for
	close func() error

	queue    queue
	room     room
	mover    *mover
	events   chan Event
	delivery sync.WaitGroup
	draining atomic.Bool
	requests atomic.Int32 // those between begin and its end

	mu       sync.Mutex
	sessions map[string]*session // those used since Open
}

// Open locks the directory and adopts the VMs that an earlier host left running.
func Open(config Config) (_ *Engine, err error) {
	config.BootTimeout = cmp.Or(config.BootTimeout, time.Minute)
	config.SleepGrace = cmp.Or(config.SleepGrace, 5*time.Second)
	config.OrphanTimeout = cmp.Or(config.OrphanTimeout, time.Hour)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	config.MinFreeDisk = cmp.Or(config.MinFreeDisk, 512<<20)
	if config.MaxBoots = cmp.Or(config.MaxBoots, max(4, runtime.NumCPU())); config.MaxBoots < 0 {
		config.MaxBoots = math.MaxInt32
	}
	if config.Cgroup, err = findCgroup(config); err != nil {
		return nil, err
	}
	e := &Engine{config: config, sessions: map[string]*session{}, events: make(chan Event, maxEvents)}
	e.queue.boots = make(chan struct{}, config.MaxBoots)

	if e.assets, err = assets.Find(config.Assets); err != nil {
		return nil, err
	}
	e.arch = e.assets.Arch()
	if err := e.checkAssets(); err != nil {
		return nil, err
	}
	if err := e.assets.CheckVersion(); err != nil {
		config.Logger.Warn(err.Error())
	}
	if e.driver, e.choice, err = chooseDriver(config, e.assets, e.arch); err != nil {
		return nil, err
	}
	if config.MaxMemory == 0 {
		e.config.MaxMemory = memoryOfHost(os.DirFS("/"), e.vmCgroup())
	}
	dir, err := state.Locate(config.Dir)
	if err != nil {
		return nil, err
	}
	e.gatewayDir = filepath.Join(dir, "gateway")
	if e.store, err = state.Open(dir, e.arch, config.Throwaway); err != nil {
		return nil, err
	}
	e.life, e.end = context.WithCancelCause(context.Background())
	e.close = sync.OnceValue(e.shutDown)
	e.delivery.Go(e.deliverEvents)
	if e.mover, err = startMover(e); err == nil {
		err = e.adoptAll()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// findCgroup returns the cgroup below which VMs without a jail get theirs, if there is one.
func findCgroup(config Config) (string, error) {
	if named := cmp.Or(config.Cgroup, os.Getenv("WAXVM_CGROUP")); named != "" {
		if err := vmm.PrepareCgroup(named); err != nil {
			return "", fmt.Errorf("can't limit VMs: %w; name a cgroup that is yours in WAXVM_CGROUP, or unset it", err)
		}
		return named, nil
	}
	delegated := vmm.DelegatedCgroup()
	if delegated == "" {
		return "", nil
	}
	if err := vmm.PrepareCgroup(delegated); err != nil {
		config.Logger.Warn("VMs without a jail get no limits: " + err.Error())
		return "", nil
	}
	return delegated, nil
}

func (e *Engine) checkAssets() error {
	return cmp.Or(e.assets.Check(assets.Kernel), e.assets.Check(assets.Boot))
}

// adoptAll fails on a shortage, which would leave a running VM unwatched. Any other VM that
// can't be adopted is reported by its session's next use.
func (e *Engine) adoptAll() error {
	names, err := e.store.Sessions.Names()
	for _, name := range names {
		if err := e.adopt(name); vmm.IsShortage(err) {
			return fmt.Errorf("adopt the VM of %s: %w", name, err)
		}
	}
	return err
}

func (e *Engine) adopt(name string) error {
	dir := e.store.Sessions.Dir(name)
	vm, err := vmm.Adopt(dir.VM())
	if vm == nil {
		return err
	}
	s, err := e.session(name)
	stored, unreadable := dir.Load() // if it is damaged, the guest sleeps as soon as it is idle
	if err == nil && unreadable == nil {
		unreadable = s.readImage(stored)
	}
	if vmm.IsShortage(unreadable) {
		err = unreadable
	}
	if err != nil {
		vm.Release()
		return err
	}
	s.adopt(vm, stored)
	return nil
}

// Close lets go of the VMs, which keep running unless they are throwaway, and unlocks the directory.
func (e *Engine) Close() error { return e.close() }

func (e *Engine) shutDown() error {
	e.mu.Lock()
	e.end(errClosed)
	e.mu.Unlock()
	e.work.Wait()
	close(e.events)
	defer e.delivery.Wait()
	return e.store.Close()
}

// enter starts work that Close must wait for. Unless it fails, the caller calls e.work.Done.
func (e *Engine) enter() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil {
		return errClosed
	}
	e.work.Add(1)
	return nil
}

// begin is enter for work that a request asks for. Its context also ends at Close, and end must be called.
func (e *Engine) begin(ctx context.Context) (_ context.Context, end func(), _ error) {
	if err := e.enter(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(e.life, func() { cancel(errClosed) })
	e.requests.Add(1)
	return ctx, func() { stop(); cancel(nil); e.requests.Add(-1); e.work.Done() }, nil
}

// session returns the session of that name, which may be damaged.
func (e *Engine) session(name string) (*session, error) {
	if err := protocol.CheckName("session", name); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.life.Err() != nil:
		return nil, errClosed
	case e.sessions[name] != nil:
	case e.store.Sessions.Dir(name).Exists():
		s, err := newSession(e, name)
		if err != nil {
			return nil, err
		}
		e.sessions[name] = s
	default:
		return nil, errNoSession
	}
	return e.sessions[name], nil
}

var errNoSession = errkind.NotFound.Errorf("no such session; check the name, or create it")

// within is context.WithTimeoutCause, except that a negative limit means none.
func within(ctx context.Context, limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	if limit < 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, cause)
}
