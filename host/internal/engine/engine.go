//go:build linux

// Package engine wires a host together: the store, the budgets, the driver, the keys and the projects.
// It reads no environment variable and starts no VM by itself, so it runs unchanged on the simulation's fakes.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/blank"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/keys"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/previews"
	"github.com/waxvm/waxvm/host/internal/previewurl"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/tasks"
	"github.com/waxvm/waxvm/proto/protocol"
)

// Config has the parts and the settings of an Engine. host.Config documents the settings, and their zero values.
type Config struct {
	Dir     string // an absolute path
	Assets  assets.Dir
	Driver  instance.Driver
	FS      state.FS
	Gateway outbound.Gateway // may be nil
	Logger  *slog.Logger

	Throwaway     bool
	BootTimeout   time.Duration
	SleepGrace    time.Duration
	OrphanTimeout time.Duration
	MaxMemory     int64 // has no default here; negative for no limit
	MaxBoots      int
	MinFreeDisk   int64
	SaveBlanks    bool // has no default here
	Warm          int
	OnEvent       func(events.Event)
	PreviewURL    string
	BuildStock    func(ctx context.Context, recipe, dst string) error

	// Announce has the other nodes of a fleet call Refresh. It is needed if FS is a [state.SharedFS].
	Announce func()
}

// An Engine is an open state directory, with its projects, their sessions and their VMs. It is safe for concurrent use.
type Engine struct {
	Keys     *keys.Ring
	Previews *previews.Service

	config      Config // with its defaults filled in
	store       *state.Store
	memory      *admission.Memory
	disk        *admission.Disk
	warm        *blank.Pool
	events      *events.Log // of all projects
	tasks       *tasks.Group
	draining    context.Context
	startDrain  context.CancelFunc
	drainHolds  cond.Counter   // see HoldDrain
	stockBuilds cond.KeyedLock // by recipe
	reporters   sync.WaitGroup // the goroutines that pass events to the logger and to OnEvent
	closing     cond.SlowLock
	close       func() error

	owned cond.Counter // the sessions in all the registries

	changingSettings cond.SlowLock // see changeSettings
	mu               sync.Mutex
	projects         map[string]*Project
}

// Open locks a state directory, and adopts the VMs that an earlier host left running in it.
func Open(config Config) (*Engine, error) {
	if config.PreviewURL != "" {
		if _, err := previewurl.ParseBase(config.PreviewURL); err != nil {
			return nil, err
		}
	}
	store, err := state.Open(state.Options{
		Dir: config.Dir, Arch: config.Assets.Arch(), FS: config.FS, Logger: config.Logger, Throwaway: config.Throwaway,
	})
	if err != nil {
		return nil, err
	}
	ring, err := keys.Open(store)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	if problem := ring.Problem(); problem != nil {
		config.Logger.Warn("no key works", "error", problem)
	}
	if err := blank.KillLeftovers(store, config.Driver); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	config.MaxBoots = cmp.Or(config.MaxBoots, max(4, runtime.NumCPU()))
	e := &Engine{
		Keys: ring, config: config, store: store, events: events.NewLog(), tasks: tasks.NewGroup(), projects: map[string]*Project{},
		memory: admission.NewMemory(config.MaxMemory, config.MaxBoots), disk: admission.NewDisk(store, cmp.Or(config.MinFreeDisk, 512<<20)),
	}
	e.warm = &blank.Pool{Capacity: config.Warm, Memory: e.memory, Tasks: e.tasks, Logger: config.Logger}
	e.Previews = previews.New(store, ring, e.allowsPublicPreviews)
	e.draining, e.startDrain = context.WithCancel(context.Background())
	e.close = sync.OnceValue(e.shutDown)
	e.reporters.Go(func() { e.report(e.logEvent) })
	if config.OnEvent != nil {
		e.reporters.Go(func() { e.report(config.OnEvent) })
	}
	if err := e.openProjects(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.warm.Refill(e.projects[protocol.DefaultProject].env.Blanks, blank.Size{CPUs: spec.DefaultCPUs, Memory: spec.DefaultMemory})
	return e, nil
}

// Logger returns the host's logger.
func (e *Engine) Logger() *slog.Logger { return e.config.Logger }

// PreviewURL returns where the host serves previews, or "" if it doesn't.
func (e *Engine) PreviewURL() string { return e.config.PreviewURL }

// Begin registers a request, so that Close waits until the request calls end. It fails once the engine is closed.
// The request's context must end when [Engine.Context] does.
func (e *Engine) Begin() (end func(), _ error) { return e.tasks.Begin() }

// Context returns a context that ends when Close is called.
func (e *Engine) Context() context.Context { return e.tasks.Context() }

// Close unlocks the state directory. The VMs keep running for the next host, unless the engine is throwaway.
func (e *Engine) Close() error {
	defer e.closing.Lock()()
	return e.close()
}

func (e *Engine) shutDown() error {
	e.tasks.Close()
	e.Keys.Close()
	for _, p := range e.Projects() {
		p.close()
	}
	e.events.Close()
	defer e.reporters.Wait()
	return e.store.Close()
}
