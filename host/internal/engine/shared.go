//go:build linux

package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// This file has what an engine does only as one node of a fleet, whose state directory other engines have open too.

// changeSettings calls do, which changes projects or keys, while nothing else can.
// In a fleet, do sees the other nodes' changes, and they see this one before changeSettings returns.
func (e *Engine) changeSettings(do func() error) error {
	if !e.store.IsShared() {
		defer e.changingSettings.Lock()()
		return do()
	}
	defer e.config.Announce() // even after an error, since an earlier attempt may have made the change and died
	unlock, err := e.store.LockShared("settings", unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	return e.reloadAnd(do)
}

// Refresh reads the projects and the keys again. It does not wait for the awake sessions to follow a change.
func (e *Engine) Refresh() error { return e.reloadAnd(func() error { return nil }) }

// WaitForLimits waits until this node's sessions follow the limits that Refresh has read.
func (e *Engine) WaitForLimits(ctx context.Context) error {
	for _, p := range e.Projects() {
		if applied := p.applied.Load(); applied != nil {
			select {
			case <-*applied:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// reloadAnd reads the keys and the projects again, and then calls do.
func (e *Engine) reloadAnd(do func() error) error {
	defer e.changingSettings.Lock()()
	if err := e.Keys.Reload(); err != nil { // first, so that no key outlasts its project
		return err
	}
	names, err := e.projectNames()
	if err != nil {
		return err
	}
	for _, p := range e.Projects() {
		record, problem := p.env.Store.Project()
		old := p.settings.Load()
		switch {
		case state.IsTransient(problem):
			return problem
		case !slices.Contains(names, p.Name()), problem == nil && old.problem == nil && record.ID != old.record.ID:
			e.forgetProject(p)
		case record.Revision != old.record.Revision || (problem == nil) != (old.problem == nil):
			p.useRecord(record, problem)
			p.startApplyingLimits()
		}
	}
	for _, name := range names {
		if _, err := e.Project(name); err != nil {
			if err := e.openProject(name); err != nil {
				return err
			}
		}
	}
	return do()
}

func (p *Project) startApplyingLimits() {
	applied := make(chan struct{})
	p.applied.Store(&applied)
	p.engine.tasks.Go(func() {
		defer close(applied)
		if err := p.applyLimits(); err != nil && p.engine.Context().Err() == nil {
			p.env.Logger.Warn("can't apply the project's new limits", "error", err)
		}
	})
}

// Retain keeps a session on this node until release is called. If this node doesn't have the session, release is nil.
func (p *Project) Retain(name string) (release func()) {
	_, release = p.registry.find(name)
	return release
}

// Take is Retain that makes this node the session's owner. If another node is, the error is [state.ErrOwned].
func (p *Project) Take(ctx context.Context, name string) (release func(), _ error) {
	_, release, err := p.Session(ctx, name)
	if err == nil { // only the owner can remove a session
		p.expireIfThrowaway(name)
		p.expireIfDeadline(name)
	}
	return release, err
}

// Memory returns the node's limit on memory, or a negative number for none, and [admission.Memory.Room].
func (e *Engine) Memory() (limit, free, idle int64) {
	free, idle = e.memory.Room()
	return e.config.MaxMemory, free, idle
}

// Expect is the project's [admission.Memory.Expect].
func (p *Project) Expect(memory int64, mayEvict bool) (cancel func(), ok bool) {
	return p.env.MemoryBudget.Expect(memory, mayEvict)
}

// QueuedWakes returns the names of the project's sessions whose wakes wait for admission on this node.
func (p *Project) QueuedWakes() (names []string) {
	for _, s := range p.registry.sessions() {
		if s.IsWakeQueued() {
			names = append(names, s.Name())
		}
	}
	return names
}

// KeepShares does each project's [admission.Memory.KeepShare].
func (e *Engine) KeepShares() {
	for _, p := range e.Projects() {
		_ = p.env.MemoryBudget.KeepShare() // the next call tries again
	}
}

// A memoryLedger implements [admission.Shares].
type memoryLedger state.Ledger[struct{}, admission.Share]

func (l memoryLedger) Read() (own admission.Share, others []admission.Share, _ error) {
	page, err := state.Ledger[struct{}, admission.Share](l).Read()
	return page.Own, page.Others, err
}

func (l memoryLedger) Change(change func(others []admission.Share) admission.Share) error {
	return state.Ledger[struct{}, admission.Share](l).Change(func(page *state.Page[struct{}, admission.Share]) error {
		page.Own = change(page.Others)
		return nil
	})
}

// OwnSessions describes the project's sessions that are in use on this node.
func (p *Project) OwnSessions() (all []*pb.Session) {
	for _, s := range p.registry.sessions() {
		if info, err := s.Describe(); err == nil {
			all = append(all, info)
		}
	}
	return all
}

// Tidy does for the whole fleet what a single host does as it goes along or when it starts. It removes unfinished work
// and unused images, and sets this node's timers for the sessions that expire. It looks at every session.
func (e *Engine) Tidy() (all error) {
	for _, p := range e.Projects() {
		names, err := p.env.Store.Sessions.Names()
		for _, name := range names {
			if e.tasks.Err() != nil {
				return nil
			}
			p.expireIfThrowaway(name)
			p.expireIfDeadline(name)
		}
		all = errors.Join(all, err, p.env.Store.Recover(), p.Images().Sweep())
	}
	return all
}

// Evacuate drains the node, pauses its sessions, and waits until it owns none. It calls paused for each that it has paused.
// The caller must end the requests that retain a session, and must take no session from now on.
func (e *Engine) Evacuate(ctx context.Context, paused func(p *Project, name string)) error {
	e.beginDrain()
	var evacuating sync.WaitGroup
	defer evacuating.Wait()
	// A copy that is in progress can wake its source again, so this repeats.
	for ctx.Err() == nil {
		for _, p := range e.Projects() {
			for _, s := range p.registry.sessions() {
				evacuating.Go(func() {
					if hasPaused, _ := s.Evacuate(ctx); hasPaused { // it fails only if the session is removed, or ctx ends
						paused(p, s.Name())
					}
				})
			}
		}
		pass, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, holdsErr := e.drainHolds.WaitForZero(pass)
		_, ownedErr := e.owned.WaitForZero(pass)
		cancel()
		if holdsErr == nil && ownedErr == nil {
			return nil
		}
	}
	return context.Cause(ctx)
}

// projectNames lists the stored projects, with the default one first.
func (e *Engine) projectNames() ([]string, error) {
	names, err := e.store.ProjectNames()
	names = slices.DeleteFunc(names, func(name string) bool { return name == protocol.DefaultProject })
	return slices.Insert(names, 0, protocol.DefaultProject), err
}
