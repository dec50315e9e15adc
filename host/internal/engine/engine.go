//go:build linux

// Package engine wires a host together: the store, the budgets, the driver and the registry of sessions.
// It reads no environment variable and starts no VM by itself, so it runs unchanged on the simulation's fakes.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/snapshot"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/tasks"
	"github.com/waxvm/waxvm/host/internal/vmm"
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
	OnEvent       func(events.Event)
}

// An Engine is an open state directory, with its sessions and their VMs. It is safe for concurrent use.
type Engine struct {
	// Snapshots makes snapshots, forks, exports and imports.
	Snapshots *snapshot.Service

	env        *session.Env
	registry   *registry
	startDrain context.CancelFunc
	drainHolds counter        // see HoldDrain
	reporters  sync.WaitGroup // the goroutines that pass events to the logger and to OnEvent
	close      func() error
}

// Open locks a state directory, and adopts the VMs that an earlier host left running in it.
func Open(config Config) (*Engine, error) {
	store, err := state.Open(state.Options{
		Dir: config.Dir, Arch: config.Assets.Arch(), FS: config.FS, Logger: config.Logger, Throwaway: config.Throwaway,
	})
	if err != nil {
		return nil, err
	}
	draining, startDrain := context.WithCancel(context.Background())
	env := &session.Env{
		Store:         store,
		Specs:         spec.Resolver{Store: store, Assets: config.Assets, HasGateway: config.Gateway != nil},
		Driver:        config.Driver,
		BootImage:     config.Assets.Path(assets.Boot),
		MemoryBudget:  admission.NewMemory(config.MaxMemory, cmp.Or(config.MaxBoots, max(4, runtime.NumCPU()))),
		DiskBudget:    admission.NewDisk(store, cmp.Or(config.MinFreeDisk, 512<<20)),
		Gateway:       config.Gateway,
		GatewayDir:    filepath.Join(config.Dir, "gateway"),
		Events:        events.NewLog(),
		Logger:        config.Logger,
		Tasks:         tasks.NewGroup(),
		Draining:      draining,
		Throwaway:     config.Throwaway,
		Timeout:       instance.Timeout(cmp.Or(config.BootTimeout, time.Minute)),
		SleepGrace:    cmp.Or(config.SleepGrace, 5*time.Second),
		OrphanTimeout: cmp.Or(config.OrphanTimeout, time.Hour),
	}
	e := &Engine{env: env, registry: newRegistry(env), startDrain: startDrain}
	e.Snapshots = &snapshot.Service{Store: store, Specs: env.Specs, Disk: env.DiskBudget, RemoveSession: e.removeSession}
	e.close = sync.OnceValue(e.shutDown)
	e.reporters.Go(func() { e.report(e.logEvent) })
	if config.OnEvent != nil {
		e.reporters.Go(func() { e.report(config.OnEvent) })
	}
	if err := e.adoptAll(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// adoptAll fails if an error that may pass keeps it from adopting a VM, since that VM would run unwatched.
func (e *Engine) adoptAll() error {
	names, err := e.env.Store.Sessions.Names()
	for _, name := range names {
		if err := e.adopt(name); err != nil {
			return fmt.Errorf("adopt the VM of %s: %w", name, err)
		}
	}
	return err
}

func (e *Engine) adopt(name string) error {
	vm, err := e.env.Driver.Adopt(e.env.Store.Sessions.Dir(name).VM())
	if err != nil && !vmm.IsShortage(err) { // such as a VM that a newer waxvm started; the session's next use says so too
		e.env.Logger.Warn("can't adopt a VM", "session", name, "error", err)
		return nil
	}
	if vm == nil {
		return err
	}
	s, release, err := e.registry.open(name)
	if err != nil {
		vm.Release()
		return err
	}
	defer release()
	return s.Adopt(vm)
}

// Begin registers a request, so that Close waits until the request calls end. It fails once the engine is closed.
// The request's context must end when [Engine.Context] does.
func (e *Engine) Begin() (end func(), _ error) { return e.env.Tasks.Begin() }

// Context returns a context that ends when Close is called.
func (e *Engine) Context() context.Context { return e.env.Tasks.Context() }

// Close unlocks the state directory. The VMs keep running for the next host, unless the engine is throwaway.
func (e *Engine) Close() error { return e.close() }

func (e *Engine) shutDown() error {
	e.env.Tasks.Close()
	e.env.Events.Close()
	defer e.reporters.Wait()
	return e.env.Store.Close()
}
