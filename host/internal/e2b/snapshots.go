package e2b

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A snapshotInfo describes a snapshot. Its ID is its name, which is also its name as a template.
type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
	created    time.Time
}

// hasMemory reports whether a sandbox has processes to copy. Asking for the memory of any other would boot it.
func (b *sandbox) hasMemory() bool { return b.info.State != host.Asleep }

type snapshotOptions struct {
	Name   string
	Memory *bool // false to copy only the disk
}

func createSnapshot(r request, b *sandbox, options snapshotOptions) (reply, error) {
	name := cmp.Or(templateName(options.Name), newName())
	err := b.session.Snapshot(r.Context(), name, host.SnapshotOptions{WithMemory: b.hasMemory() && !isFalse(options.Memory)})
	return reply{http.StatusCreated, snapshotInfo{SnapshotID: name, Names: []string{name}}}, err
}

func listSnapshots(r request) (reply, error) {
	snapshots, err := r.host.Snapshots(r.Context())
	if err != nil {
		return reply{}, err
	}
	query, found := r.URL.Query(), []snapshotInfo{}
	for _, snapshot := range snapshots {
		source := settingsIn(snapshot.Spec).ID
		if snapshot.Err != nil || isOfBuilder(snapshot.Name) {
			continue
		}
		if cmp.Or(query.Get("sandboxID"), source) == source && templateName(cmp.Or(query.Get("name"), snapshot.Name)) == snapshot.Name {
			found = append(found, snapshotInfo{snapshot.Name, []string{snapshot.Name}, snapshot.Created})
		}
	}
	return page(r, found, func(s snapshotInfo) string { return position(s.created, s.SnapshotID) })
}

// removeSnapshot also removes any image that a build has made of the snapshot's files.
func (r request) removeSnapshot(ctx context.Context, name string) error {
	if snapshot, err := r.host.Snapshot(ctx, name); err == nil {
		_ = r.host.Images().Remove(filesOf(snapshot)) // most snapshots have none
	}
	return r.host.RemoveSnapshot(ctx, name)
}

type forkOptions struct {
	Count   *int
	Timeout *seconds
}

// A forkResult has one of its fields.
type forkResult struct {
	Sandbox *access     `json:"sandbox,omitempty"`
	Error   *wire.Error `json:"error,omitempty"`
}

func fork(r request, b *sandbox, options forkOptions) (reply, error) {
	const maxCount = 64
	count := *cmp.Or(options.Count, new(1))
	if count < 1 || count > maxCount {
		return reply{}, wire.Errorf(http.StatusBadRequest, "a fork makes 1 to %d sandboxes", maxCount)
	}
	timeout, err := checkTimeout(options.Timeout, 1)
	if err != nil {
		return reply{}, err
	}
	names := make([]string, count)
	for i := range names {
		names[i] = newName()
	}
	// The copies are made even if the client leaves, since launch must then remove them.
	copies, err := b.session.Fork(context.WithoutCancel(r.Context()), host.SnapshotOptions{WithMemory: b.hasMemory()}, names...)
	results := make([]forkResult, len(copies))
	var launching sync.WaitGroup
	for i, session := range copies {
		launching.Go(func() {
			if granted, err := r.launch(session, timeout); err != nil {
				results[i].Error = wire.ErrorOf(err)
			} else {
				results[i].Sandbox = granted
			}
		})
	}
	launching.Wait()
	return reply{http.StatusCreated, results}, err
}
