package e2b

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// pruneInterval is how long a node can have a sandbox in memory after another node has removed it.
const pruneInterval = 10 * time.Minute

// A fleetDirectory has in memory only the sandboxes that this node has been asked about. It finds any other by its previews,
// which every sandbox has, and which the host stores by the session's ID. So an unknown ID costs a look at one file.
type fleetDirectory struct {
	*places
	fleet Fleet
	// describe returns a session as the operator sees it.
	describe func(ctx context.Context, project, name string) (host.Info, error)

	ctx     context.Context // ends at close
	stop    context.CancelFunc
	pruning sync.WaitGroup

	indexing  cond.SlowLock
	indexRate *rate.Limiter // anyone can cause a new index
	index     atomic.Pointer[index]
}

// An index has the project of each session that may be a sandbox. Only a search needs one. It never changes.
type index struct {
	began    time.Time
	projects map[string]string // by the session's ID; empty for a session that is no sandbox
}

func newFleetDirectory(s *storage, describe func(ctx context.Context, project, name string) (host.Info, error)) *fleetDirectory {
	d := &fleetDirectory{places: newPlaces(s), fleet: s.fleet, describe: describe, indexRate: rate.NewLimiter(1, 5)}
	d.index.Store(new(index))
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.pruning.Go(func() {
		for cond.Sleep(d.ctx, pruneInterval) {
			d.prune()
		}
	})
	return d
}

func (d *fleetDirectory) close() {
	d.stop()
	d.pruning.Wait()
}

// errNoLookup hides the host's own error, since anyone can ask for an ID.
var errNoLookup = wire.Errorf(http.StatusServiceUnavailable, "the sandbox can't be looked up now, since the fleet's volume or the sandbox's node does not answer; try again")

func (d *fleetDirectory) find(ctx context.Context, id string) (*place, error) {
	if found := d.get(id); found != nil {
		return found, nil
	}
	project, name, err := d.fleet.FindPreviewed(ctx, id)
	if err != nil {
		return nil, errNoLookup
	} else if !strings.HasPrefix(name, namePrefix) {
		return nil, nil
	}
	switch info, err := d.describe(ctx, project, name); {
	case errors.Is(err, host.ErrDamaged): // so that it can be killed
		return d.add(project, host.Info{ID: id, Name: name}), nil
	case errors.Is(err, fs.ErrNotExist), err == nil && (info.ID != id || !isSandbox(info)):
		return nil, nil
	case err != nil:
		return nil, errNoLookup
	default:
		return d.add(project, info), nil
	}
}

func (d *fleetDirectory) search(ctx context.Context, matches func(id, project string) bool) (*place, error) {
	asked, old := time.Now(), d.index.Load()
	for id, project := range old.projects {
		if matches(id, project) {
			return d.find(ctx, id)
		}
	}
	latest, err := d.indexSince(ctx, asked)
	if err != nil {
		return nil, errNoLookup
	}
	for id, project := range latest.projects {
		if _, isTried := old.projects[id]; !isTried && matches(id, project) {
			return d.find(ctx, id)
		}
	}
	return nil, nil
}

// indexSince returns an index that was begun no earlier than a time. Of the sessions' files, it reads only those that are new to it.
func (d *fleetDirectory) indexSince(ctx context.Context, since time.Time) (*index, error) {
	defer d.indexing.Lock()()
	old := d.index.Load()
	if old.began.After(since) {
		return old, nil
	}
	if err := d.indexRate.Wait(ctx); err != nil {
		return nil, err
	}
	next := &index{began: time.Now(), projects: map[string]string{}}
	ids, err := d.fleet.Previewed(d.ctx) // the work is not lost if this client leaves
	if err != nil {
		return nil, err
	}
	projects := make([]string, len(ids))
	var reading errgroup.Group
	reading.SetLimit(20) // each look at a file waits for the volume's server
	for i, id := range ids {
		if project, isKnown := old.projects[id]; isKnown {
			projects[i] = project
			continue
		}
		reading.Go(func() error {
			project, name, err := d.fleet.FindPreviewed(d.ctx, id)
			if strings.HasPrefix(name, namePrefix) {
				projects[i] = project
			}
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	for i, id := range ids {
		next.projects[id] = projects[i]
	}
	d.index.Store(next)
	return next, nil
}

// prune forgets the sandboxes that other nodes have removed.
func (d *fleetDirectory) prune() {
	gone := map[string]bool{}
	for _, at := range d.all() {
		gone[at.id] = true
	}
	if len(gone) == 0 {
		return
	}
	ids, err := d.fleet.Previewed(d.ctx)
	if err != nil {
		return // the next round tries again
	}
	for _, id := range ids {
		delete(gone, id)
	}
	for id := range gone {
		d.forget(id)
	}
}
