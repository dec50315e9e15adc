package e2b

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/everysession"
)

// A hostDirectory has every sandbox of a single host in memory. It lists the sessions once, and is told of each change after that.
type hostDirectory struct {
	*places
	host *host.Host

	loading sync.Mutex
	loaded  atomic.Bool
	failed  time.Time // when loading last failed; guarded by loading
}

func (d *hostDirectory) find(ctx context.Context, id string) (*place, error) {
	err := d.load(ctx)
	if found := d.get(id); found != nil {
		return found, nil
	}
	return nil, err
}

func (d *hostDirectory) search(ctx context.Context, matches func(id, project string) bool) (*place, error) {
	if err := d.load(ctx); err != nil {
		return nil, err
	}
	for _, at := range d.all() {
		if matches(at.id, at.project) {
			return at, nil
		}
	}
	return nil, nil
}

func (*hostDirectory) close() {}

const loadRetry = 5 * time.Second

// load adds the sandboxes that earlier daemons made, unless it has done so. It finishes even if ctx ends.
func (d *hostDirectory) load(ctx context.Context) error {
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
