//go:build linux

// Package space builds the tenant's space, its namespaces and cgroups, and starts processes in it.
//
// The init never enters that space. It starts a spawner in a new user namespace, and the spawner
// forks the tenant's PID 1 and then a helper for each call. All of them are the init's children.
package space

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// RootID is the tenant's root as the kernel knows it. The tenant's ids follow from there,
// so that none of them owns anything of the operator's.
const (
	RootID = 1 << 30
	ids    = 1 << 30
)

// ErrStopped is what starting a process gives once Stop has been called.
var ErrStopped = errors.New("the session is going to sleep")

// Config describes a Space.
type Config struct {
	Hostname string
	Defaults Defaults
	Init     Init
	// ToolPaths are where the tenant sees the disks that Stage puts at wire.StagedTool.
	ToolPaths []string
	// Stage mounts what the tenant will see. It is called once, with a descriptor of
	// a user namespace that has the tenant's ids.
	Stage func(userNS int) error
}

// A Space is where the tenant's processes run. If it dies, it is built again.
type Space struct {
	config   Config
	children *children
	hasInit  bool
	env      atomic.Pointer[[]string]

	mu      sync.Mutex
	current *generation
	built   int
	stopped bool

	earlyDeaths int // of the init, in a row
	initErr     error
}

// Start builds the space. From then on it alone may wait for the init's children.
func Start(config Config) (*Space, error) {
	s := &Space{config: config, children: watchChildren(), hasInit: config.Init.Path != ""}
	s.SetEnv(nil)
	if _, err := s.generation(); err != nil {
		return nil, err
	}
	return s, nil
}

// generation returns the live generation, building one if there is none.
func (s *Space) generation() (*generation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped && s.current != nil {
		if !s.current.dying() {
			return s.current, nil
		}
		s.followInit(s.current)
	}
	if s.stopped {
		return nil, ErrStopped
	}
	s.built++
	g, err := build(s.children, fmt.Sprintf("tenant-%d", s.built), s.config)
	if err != nil {
		return nil, err
	}
	s.current, s.config.Stage = g, nil
	if g.initErr != nil {
		s.giveUpInit(g.initErr)
	}
	go s.replace(g)
	return g, nil
}

// replace builds a new generation when g dies.
func (s *Space) replace(g *generation) {
	select {
	case <-g.reaper.exited:
	case <-g.spawner.exited:
		if err := g.lastWords(); err != nil {
			slog.Error(err.Error())
		}
	}
	g.destroy()
	switch _, err := s.generation(); {
	case err == nil:
		slog.Warn("the tenant's space died and was rebuilt")
	case !errors.Is(err, ErrStopped):
		slog.Error("the tenant's space died and can't be rebuilt", "error", err)
	}
}

// take returns a helper that is waiting for its request.
func (s *Space) take(ctx context.Context) (*Process, error) {
	g, err := s.generation()
	if err != nil {
		return nil, err
	}
	return g.take(ctx)
}

// Stop ends every process: by SIGTERM, and after the grace period by SIGKILL.
// Systemd is left to end its own.
func (s *Space) Stop(grace time.Duration) {
	s.mu.Lock()
	g := s.current
	s.stopped = true
	s.mu.Unlock()

	g.stopSpares()
	if g.systemd != nil {
		g.systemd.shutDown(grace, s.config.Init.Grace)
	} else {
		g.cgroup.signal(syscall.SIGTERM)
		g.cgroup.signal(syscall.SIGCONT)
		g.cgroup.awaitEmpty(grace)
	}
	g.destroy()
}
