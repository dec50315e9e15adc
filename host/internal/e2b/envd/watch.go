package envd

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"net/http"
	"path"
	"sync"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// The limits of the watchers that clients poll.
const (
	maxWatchers      = 64 // of one sandbox
	maxWaitingEvents = 10_000
	maxWaitingNames  = 1 << 20 // in bytes
)

type watchRequest struct {
	Path                    string
	Recursive, IncludeEntry bool
	AllowNetworkMounts      bool // no mount is refused, with it or without
}

type fileEvent struct {
	Name string `json:"name"`
	Type string `json:"type"`
	entryResponse
}

var eventTypes = map[host.FileOp]string{
	host.FileCreated: "EVENT_TYPE_CREATE", host.FileWritten: "EVENT_TYPE_WRITE", host.FileRemoved: "EVENT_TYPE_REMOVE",
	host.FileRenamed: "EVENT_TYPE_RENAME", host.FileChanged: "EVENT_TYPE_CHMOD",
}

// watch starts a watch that lasts until ctx ends. It makes the request's path absolute.
func (r request) watch(ctx context.Context, in *watchRequest) (_ iter.Seq2[host.FileEvent, error], err error) {
	if in.Path, err = r.resolve(in.Path); err != nil {
		return nil, err
	}
	return r.files().Watch(ctx, in.Path, host.WatchOptions{Recursive: in.Recursive})
}

func (r request) eventOf(in watchRequest, change host.FileEvent) fileEvent {
	event := fileEvent{Name: change.Name, Type: eventTypes[change.Op]}
	if in.IncludeEntry && change.Op != host.FileRemoved && change.Op != host.FileRenamed {
		event.entryResponse, _ = r.describe(path.Join(in.Path, change.Name)) // a file that has gone since has no entry
	}
	return event
}

func watchDir(r request, stream *wire.Stream) error {
	var in watchRequest
	if err := stream.ReceiveOnly(&in); err != nil {
		return err
	}
	changes, err := r.watch(r.Context(), &in)
	if err == nil {
		err = stream.Send(map[string]empty{"start": {}})
	}
	if err != nil {
		return err
	}
	stream.KeepAlive(map[string]empty{"keepalive": {}})
	for change, err := range changes {
		if err == nil {
			err = stream.Send(map[string]fileEvent{"filesystem": r.eventOf(in, change)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watchers are one sandbox's watches that clients poll, as Python's synchronous SDK does. The zero value has none.
type watchers struct {
	mu   sync.Mutex
	byID map[string]*watcher
}

type watcher struct {
	request watchRequest
	stop    context.CancelFunc

	// The mutex of the watchers guards these.
	waiting []host.FileEvent
	names   int   // the size of the names in waiting
	err     error // why the watch has ended
}

type watcherID struct {
	WatcherID string `json:"watcherId"`
}

func createWatcher(r request, in watchRequest) (watcherID, error) {
	ctx, stop := context.WithCancel(context.WithoutCancel(r.Context()))
	w := &watcher{request: in, stop: stop}
	keep := context.AfterFunc(r.Context(), stop)
	changes, err := r.watch(ctx, &w.request)
	keep()
	id := rand.Text()
	if err == nil {
		err = r.State.watchers.add(id, w)
	}
	if err != nil {
		stop()
		return watcherID{}, err
	}
	go r.State.watchers.collect(w, changes)
	return watcherID{id}, nil
}

// add makes room if it can, by forgetting a watch that has ended.
func (all *watchers) add(id string, w *watcher) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	for other, old := range all.byID {
		if old.err != nil && len(all.byID) == maxWatchers {
			delete(all.byID, other)
		}
	}
	if len(all.byID) == maxWatchers {
		return wire.Errorf(http.StatusTooManyRequests, "the sandbox has %d watchers, which is the limit; stop some", maxWatchers)
	}
	if all.byID == nil {
		all.byID = map[string]*watcher{}
	}
	all.byID[id] = w
	return nil
}

// collect keeps a watch's events until the watch ends, as it does with the sandbox's VM.
func (all *watchers) collect(w *watcher, changes iter.Seq2[host.FileEvent, error]) {
	defer w.stop()
	for change, err := range changes {
		all.mu.Lock()
		if w.names += len(change.Name); err == nil && (len(w.waiting) == maxWaitingEvents || w.names > maxWaitingNames) {
			err = wire.Errorf(http.StatusTooManyRequests, "%d events were waiting, so the watch has ended; ask for them more often", len(w.waiting))
		}
		if w.err = err; err == nil {
			w.waiting = append(w.waiting, change)
		}
		all.mu.Unlock()
		if err != nil {
			return
		}
	}
}

var errNoWatcher = wire.Errorf(http.StatusNotFound, "there is no such watcher: it has been stopped, or the daemon has restarted; watch again")

// take returns the events that are waiting. Once there are none, it returns why the watch has ended, if it has.
func (all *watchers) take(id string) (watchRequest, []host.FileEvent, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byID[id]
	switch {
	case w == nil:
		return watchRequest{}, nil, errNoWatcher
	case len(w.waiting) == 0:
		return w.request, nil, w.err
	}
	changes := w.waiting
	w.waiting, w.names = nil, 0
	return w.request, changes, nil
}

func getWatcherEvents(r request, in watcherID) (listResponse, error) {
	var all list
	watch, changes, err := r.State.watchers.take(in.WatcherID)
	for _, change := range changes {
		watch.IncludeEntry = watch.IncludeEntry && all.size < maxList/2 // the events themselves then always fit
		err = cmp.Or(err, all.add(r.eventOf(watch, change)))
	}
	return all.as("events"), err
}

func removeWatcher(r request, in watcherID) (empty, error) {
	all := &r.State.watchers
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byID[in.WatcherID]
	if w == nil {
		return empty{}, errNoWatcher
	}
	w.stop()
	delete(all.byID, in.WatcherID)
	return empty{}, nil
}
