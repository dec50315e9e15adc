//go:build linux

package engine

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/blank"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/quota"
	"github.com/waxvm/waxvm/host/internal/scratchvm"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/snapshot"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A Project has sessions, snapshots and images, in a store of its own. None of its methods can reach another project's.
type Project struct {
	// Snapshots makes snapshots, forks, exports and imports.
	Snapshots *snapshot.Service
	// Requests counts the RPCs of the project's keys, and Visits the requests to its previews.
	// They are apart so that a flood of visitors can't lock the project out.
	Requests, Visits admission.Throttle

	engine     *Engine
	env        *session.Env
	registry   *registry
	events     *events.Log
	settings   atomic.Pointer[settings]
	applied    atomic.Pointer[chan struct{}] // is closed once the sessions follow the last change that another node has made
	throwaways timers
	deadlines  timers
	touched    timers        // in a fleet, the sessions whose use has lately been noted on the volume
	addingUp   cond.SlowLock // is held while a removed session's usage is added to the totals
}

// settings are what a project's record says. They are replaced, and never changed.
type settings struct {
	record  state.Project // with its defaults filled in
	ceiling outbound.Rules
	problem error // why the stored record can't be used; the project then has the defaults, and admits no key
}

// newProject fails only for an error that may pass.
func (e *Engine) newProject(name string, store *state.Store) (*Project, error) {
	record, problem := store.Project()
	if state.IsTransient(problem) {
		return nil, problem
	}
	maxBoots := max(1, e.config.MaxBoots*3/4) // so that one project's guests, however slow to boot, leave slots for the others
	if name == protocol.DefaultProject || e.config.MaxBoots < 0 {
		maxBoots = -1
	}
	p := &Project{engine: e, events: events.NewLog()}
	p.env = &session.Env{
		Project:         name,
		Store:           store,
		Specs:           spec.Resolver{Store: store, Assets: e.config.Assets, HasGateway: e.config.Gateway != nil, Ceiling: p.ceiling},
		Quota:           quota.New(store, func() state.Project { return p.settings.Load().record }),
		Driver:          e.config.Driver,
		BootImage:       e.config.Assets.Path(assets.Boot),
		SaveBlanks:      e.config.SaveBlanks,
		Warm:            e.warm,
		MemoryBudget:    e.memory.ForProject(maxBoots),
		DiskBudget:      e.disk,
		Gateway:         e.config.Gateway,
		GatewayDir:      filepath.Join(e.config.Dir, "gateway"),
		Emit:            p.emit,
		OnRemove:        p.onSessionRemoved,
		Logger:          e.loggerOf(name),
		Tasks:           e.tasks,
		Draining:        e.draining,
		ScheduleRemoval: p.scheduleRemoval,
		Throwaway:       e.config.Throwaway,
		Timeout:         instance.Timeout(cmp.Or(e.config.BootTimeout, time.Minute)),
		SleepGrace:      cmp.Or(e.config.SleepGrace, 5*time.Second),
		OrphanTimeout:   cmp.Or(e.config.OrphanTimeout, time.Hour),
	}
	p.env.Blanks = &blank.Source{Store: store, Driver: p.env.Driver, BootImage: p.env.BootImage, Disk: e.disk, Timeout: p.env.Timeout}
	p.env.ScratchVMs = scratchvm.Runner{Blanks: p.env.Blanks, SaveBlanks: p.env.SaveBlanks, Admit: p.admitScratchVM}
	if store.IsShared() {
		p.env.MemoryBudget.ShareWith(memoryLedger{Store: store, Name: "awake.json"})
	}
	p.registry = newRegistry(p.env, &e.owned)
	p.Snapshots = &snapshot.Service{
		Store: store, Specs: p.env.Specs, Disk: e.disk, Quota: p.env.Quota, ScratchVMs: p.env.ScratchVMs, RemoveSession: p.removeSession,
	}
	p.useRecord(record, problem)
	return p, nil
}

// useRecord takes the project's settings from what has been read of its record.
func (p *Project) useRecord(record state.Project, problem error) {
	s, err := p.engine.newSettings(p.Name(), record)
	s.problem = cmp.Or(problem, err)
	if s.problem != nil {
		p.env.Logger.Warn("the project's limits can't be used, so its keys don't work", "error", s.problem)
	}
	p.setSettings(s)
}

func (p *Project) admitScratchVM(ctx context.Context, memory int64) (*admission.Lease, error) {
	return p.env.MemoryBudget.Reserve(ctx, memory, func() {}) // such a VM is never idle, and so is never evicted
}

func (p *Project) setSettings(s *settings) {
	p.settings.Store(s)
	p.env.MemoryBudget.SetLimit(s.record.Memory)
}

// Name returns the project's name.
func (p *Project) Name() string { return p.env.Project }

// Limits returns the project's limits, with their defaults filled in.
func (p *Project) Limits() state.Limits { return p.settings.Load().record.Limits }

// Problem returns why the project's stored limits can't be used, or nil.
func (p *Project) Problem() error { return p.settings.Load().problem }

func (p *Project) ceiling() outbound.Rules { return p.settings.Load().ceiling }

// resume carries on from an earlier host. It fails if an error that may pass keeps it from adopting a VM, since that VM would run unwatched.
func (p *Project) resume() error {
	if p.env.Store.IsShared() { // a node's VMs have died with it, and Tidy sets the timers
		return nil
	}
	names, err := p.env.Store.Sessions.Names()
	for _, name := range names {
		if err := p.adopt(name); err != nil {
			return fmt.Errorf("adopt the VM of %s: %w", name, err)
		}
		p.expireIfThrowaway(name)
		p.expireIfDeadline(name)
	}
	return err
}

func (p *Project) adopt(name string) error {
	vm, err := p.env.Driver.Adopt(p.Dir(name).VM())
	if err != nil && !vmm.IsShortage(err) { // such as a VM that a newer waxvm started; the session's next use says so too
		p.env.Logger.Warn("can't adopt a VM", "session", name, "error", err)
		return nil
	}
	if vm == nil {
		return err
	}
	s, release, err := p.registry.open(p.engine.Context(), name)
	if err != nil {
		vm.Release()
		return err
	}
	defer release()
	return s.Adopt(vm)
}

// onSessionRemoved keeps the session's usage in the project's totals, and deletes its keys and previews.
// Those are bound to the session's ID, so any that a failure leaves behind lead nowhere.
func (p *Project) onSessionRemoved(id string, totals state.Usage) {
	err := p.keepUsage(totals)
	if id != "" {
		err = cmp.Or(err, p.engine.removeKeysOfSession(id), p.engine.Previews.Forget(id))
	}
	if err != nil {
		p.env.Logger.Warn("can't tidy up after a removed session", "error", err)
	}
}

func (p *Project) close() {
	p.env.Warm.Forget(p.env.Blanks)
	p.throwaways.stop()
	p.deadlines.stop()
	p.touched.stop()
	p.events.Close()
}
