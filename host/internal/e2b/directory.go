package e2b

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/everysession"
)

// A place says which session a sandbox is. It also has what the server keeps of the sandbox only in memory.
type place struct {
	id, project, name string

	changing        sync.Mutex // see sandbox.change
	envd            envd.State
	samples         samples
	wrongSignatures *rate.Limiter
}

// A directory finds a sandbox by its ID alone, which is all that most requests have. It grants nothing.
type directory struct {
	host *host.Host

	loading sync.Mutex
	loaded  atomic.Bool
	failed  time.Time // when loading last failed; guarded by loading

	mu   sync.Mutex
	byID map[string]*place
}

func newDirectory(h *host.Host) *directory { return &directory{host: h, byID: map[string]*place{}} }

// find returns nil if no sandbox has the ID.
func (d *directory) find(ctx context.Context, id string) (*place, error) {
	err := d.load(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	if found := d.byID[id]; found != nil {
		return found, nil
	}
	return nil, err
}

func (d *directory) all(ctx context.Context) ([]*place, error) {
	err := d.load(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.byID)), err
}

func (d *directory) add(project string, info host.Info) *place {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID[info.ID] == nil {
		d.byID[info.ID] = &place{id: info.ID, project: project, name: info.Name, wrongSignatures: newSignatureLimiter()}
	}
	return d.byID[info.ID]
}

func (d *directory) forget(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.byID, id)
}

const loadRetry = 5 * time.Second

// errNotLoaded hides the host's own error, which may be about any project.
var errNotLoaded = wire.Errorf(http.StatusServiceUnavailable, "the host can't list its sessions now; the operator's `waxvm ls` says why")

// load adds the sandboxes that earlier daemons made, unless it has done so. It finishes even if ctx ends.
func (d *directory) load(ctx context.Context) error {
	if d.loaded.Load() {
		return nil
	}
	d.loading.Lock()
	defer d.loading.Unlock()
	if d.loaded.Load() {
		return nil
	}
	if time.Since(d.failed) < loadRetry { // anyone can cause a load
		return errNotLoaded
	}
	err := everysession.Visit(context.WithoutCancel(ctx), d.host, func(_ *host.Host, project string, info host.Info) {
		if isSandbox(info) {
			d.add(project, info)
		}
	})
	if err != nil {
		d.failed = time.Now()
		return errNotLoaded
	}
	d.loaded.Store(true)
	return nil
}
