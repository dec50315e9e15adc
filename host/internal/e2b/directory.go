package e2b

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A place says which session a sandbox is. It also has what the server keeps of the sandbox only in memory.
type place struct {
	id, project, name string

	storage         *storage // see sandbox.change
	envd            envd.State
	samples         samples
	wrongSignatures *rate.Limiter
}

// A directory finds a sandbox by its ID alone, which is all that most requests have. It grants nothing.
// A single host has a hostDirectory, and a fleet's node a fleetDirectory.
type directory interface {
	// find returns nil if no sandbox has the ID.
	find(ctx context.Context, id string) (*place, error)
	// search returns a sandbox that matches, or nil if none does.
	search(ctx context.Context, matches func(id, project string) bool) (*place, error)
	add(project string, info host.Info) *place
	forget(id string)
	close()
}

// errNotLoaded hides the host's own error, which may be about any project.
var errNotLoaded = wire.Errorf(http.StatusServiceUnavailable, "the host can't list its sessions now; the operator's `waxvm ls` says why")

// places are the sandboxes that a directory has in memory.
type places struct {
	storage *storage

	mu   sync.Mutex
	byID map[string]*place
}

func newPlaces(s *storage) *places { return &places{storage: s, byID: map[string]*place{}} }

func (p *places) get(id string) *place {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byID[id]
}

func (p *places) all() []*place {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.byID))
}

func (p *places) add(project string, info host.Info) *place {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byID[info.ID] == nil {
		p.byID[info.ID] = &place{id: info.ID, project: project, name: info.Name, storage: p.storage, wrongSignatures: newSignatureLimiter()}
	}
	return p.byID[info.ID]
}

func (p *places) forget(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byID, id)
}
