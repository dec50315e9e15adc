//go:build linux

package engine

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// The default limits of a project. Its memory is half of the host's. The default project has no quotas until it is given some.
const (
	defaultSessions = 100
	defaultDisk     = 2 << 40
	defaultStreams  = 1024
	defaultRate     = 2000
)

const (
	maxProjects     = 1000
	maxCeilingRules = 1024
	maxRegistries   = 64
	minRequests     = 16 // the least limit on streams and on rate; the library alone uses several streams at once
)

// ErrNoProject returns the error for a project that doesn't exist, or that doesn't exist for the caller.
func ErrNoProject(name string) error {
	return errkind.NotFound.Errorf("there is no project %.80q; `waxvm project ls` lists them", name)
}

// Project returns the project with a name.
func (e *Engine) Project(name string) (*Project, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.projects[name]; p != nil {
		return p, nil
	}
	return nil, ErrNoProject(name)
}

// Projects returns all the projects, in order of name.
func (e *Engine) Projects() []*Project {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.projects), func(a, b *Project) int { return cmp.Compare(a.Name(), b.Name()) })
}

func (e *Engine) allowsPublicPreviews(project string) bool {
	p, err := e.Project(project)
	return err == nil && p.Limits().PublicPreviews
}

func (e *Engine) openProjects() error {
	names, err := e.projectNames()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := e.openProject(name); err != nil {
			return fmt.Errorf("open the project %s: %w", name, err)
		}
	}
	return nil
}

func (e *Engine) openProject(name string) (err error) {
	store := e.store
	if name != protocol.DefaultProject {
		if store, err = e.store.OpenProject(name); err != nil {
			return err
		}
	}
	p, err := e.newProject(name, store)
	if err != nil {
		return err
	}
	e.mu.Lock()
	e.projects[name] = p
	e.mu.Unlock()
	return p.resume()
}

// newSettings fills in the defaults of a project's record, and checks the result. The settings are usable even after an error.
func (e *Engine) newSettings(name string, record state.Project) (*settings, error) {
	defaults := state.Limits{Sessions: defaultSessions, Memory: -1, Disk: defaultDisk}
	if name == protocol.DefaultProject {
		defaults.Sessions, defaults.Disk = -1, -1
	} else if e.config.MaxMemory > 0 {
		defaults.Memory = e.config.MaxMemory / 2 >> 20 << 20
	}
	record.Sessions = cmp.Or(record.Sessions, defaults.Sessions)
	record.Memory = cmp.Or(record.Memory, defaults.Memory)
	record.Disk = cmp.Or(record.Disk, defaults.Disk)
	record.Streams = cmp.Or(record.Streams, defaultStreams)
	record.Rate = cmp.Or(record.Rate, defaultRate)
	ceiling, err := outbound.ParseRules(record.Allow)
	switch {
	case len(record.Allow) > maxCeilingRules:
		err = errkind.Invalid.Errorf("a ceiling can have up to %d rules", maxCeilingRules)
	case record.Streams > 0 && record.Streams < minRequests, record.Rate > 0 && record.Rate < minRequests:
		err = errkind.Invalid.Errorf("a project's limits on streams and on rate must be at least %d", minRequests)
	}
	return &settings{record: record, ceiling: ceiling}, cmp.Or(err, checkRegistries(record.Registries))
}

var registrySyntax = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?|\[[0-9a-f:]{2,39}\])(:[1-9][0-9]{0,4})?$`)

func checkRegistries(registries []state.Registry) error {
	if len(registries) > maxRegistries {
		return errkind.Invalid.Errorf("a project can have up to %d registries", maxRegistries)
	}
	for _, registry := range registries {
		if !registrySyntax.MatchString(registry.Host) {
			return errkind.Invalid.Errorf("%.80q is no registry; give HOST or HOST:PORT in lower case, such as docker.io, with no scheme or path", registry.Host)
		}
	}
	return nil
}

// CreateProject makes an empty project.
func (e *Engine) CreateProject(name string, limits state.Limits, requestID string) error {
	s, err := e.newSettings(name, state.Project{ID: state.NewID(), Revision: 1, CreateRequest: requestID, Limits: limits})
	if err = cmp.Or(protocol.CheckName("project", name), state.CheckRequestID(requestID), err); err != nil {
		return err
	}
	return e.changeSettings(func() error {
		if p, err := e.Project(name); err == nil {
			if requestID != "" && p.settings.Load().record.CreateRequest == requestID {
				return nil
			}
			return errkind.Exists.Errorf("the project %s exists; update it, or remove it first", name)
		}
		if len(e.Projects()) >= maxProjects {
			return errkind.Exhausted.Errorf("the host has %d projects, which is the limit", maxProjects)
		}
		if err := e.removeKeysOf(name); err != nil { // those of an earlier project, whose directory was deleted by hand
			return err
		}
		if err := e.store.CreateProject(name, s.record); err != nil {
			return err
		}
		return e.openProject(name)
	})
}

// UpdateProject replaces a project's limits, and returns once its awake sessions follow the new ceiling.
// If revision is not nil and the project has another, UpdateProject changes nothing and reports that the request is stale.
func (e *Engine) UpdateProject(name string, limits state.Limits, revision *uint64) (stale bool, _ error) {
	var p *Project
	err := e.changeSettings(func() (err error) {
		if p, err = e.Project(name); err == nil {
			stale, err = p.storeLimits(limits, revision)
		}
		return err
	})
	if stale || err != nil {
		return stale, err
	}
	return false, p.applyLimits()
}

// applyLimits makes the project's visits and awake sessions follow limits that have changed.
func (p *Project) applyLimits() error {
	if !p.Limits().PublicPreviews {
		p.engine.Previews.EndPublicVisits(p.Name())
	}
	var applying errgroup.Group
	for _, s := range p.registry.sessions() {
		applying.Go(func() error {
			if err := s.ApplyCeiling(p.engine.Context()); err != nil && !errkind.NotFound.Matches(err) {
				return fmt.Errorf("the session %s: %w", s.Name(), err)
			}
			return nil
		})
	}
	return applying.Wait()
}

func (p *Project) storeLimits(limits state.Limits, revision *uint64) (stale bool, _ error) {
	old := p.settings.Load()
	record := old.record
	switch {
	case errkind.NewerFormat.Matches(old.problem):
		return false, old.problem
	case revision != nil && *revision != record.Revision:
		return true, nil
	}
	record.Revision++
	record.Limits = limits
	s, err := p.engine.newSettings(p.Name(), record)
	if err == nil {
		err = p.env.Store.SaveProject(s.record)
	}
	if err == nil {
		p.setSettings(s)
	}
	return false, err
}

// RemoveProject deletes a project that has no session or snapshot, with its keys and images.
func (e *Engine) RemoveProject(name string) error {
	if name == protocol.DefaultProject {
		return errkind.Invalid.Errorf("every host has the project %s, so it can't be removed; remove its keys instead", name)
	}
	return e.changeSettings(func() error {
		p, err := e.Project(name)
		if err != nil {
			return err
		}
		return p.env.Quota.CloseIfEmpty(func() (gone bool, _ error) {
			if err := e.removeKeysOf(name); err != nil {
				return false, err
			}
			gone, err := e.store.RemoveProject(name)
			if gone {
				e.forgetProject(p)
			}
			return gone, err
		})
	})
}

func (e *Engine) forgetProject(p *Project) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.projects, p.Name())
	p.close()
}
