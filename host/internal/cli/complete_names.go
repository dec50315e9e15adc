package cli

import (
	"context"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/daemon"
)

// The functions in this file find the names that can complete an argument. On any failure they find none.

func sessionNames() []string {
	if usesStateDir() {
		sessions, _ := storedNames()
		return sessions
	}
	return namesOnHost((*host.Host).List, func(info host.Info) string { return info.Name })
}

func snapshotNames() []string {
	if usesStateDir() {
		_, snapshots := storedNames()
		return snapshots
	}
	return namesOnHost((*host.Host).Snapshots, func(s host.Snapshot) string { return s.Name })
}

func imageNames() []string {
	name := func(image host.Image) string { return image.Name }
	if !usesStateDir() {
		return namesOnHost(func(h *host.Host, _ context.Context) ([]host.Image, error) { return h.Images().List() }, name)
	}
	store, err := host.OpenImages("")
	if err != nil {
		return nil
	}
	all, _ := store.List()
	return plainNames(all, name)
}

func projectNames() []string {
	return namesOnHost((*host.Host).Projects, func(p host.Project) string { return p.Name })
}

func keyNames() []string {
	return namesOnHost((*host.Host).Keys, func(k host.Key) string { return k.Name })
}

// callIDs returns the IDs of the newest of a session's calls that are wanted.
func callIDs(name string, wanted func(host.Call) bool) []string {
	const maxIDs = 1000
	return namesOnHost(func(h *host.Host, ctx context.Context) (ids []string, _ error) {
		s, err := h.Session(ctx, name)
		if err != nil {
			return nil, err
		}
		if info, err := s.Info(ctx); info.State != host.Awake {
			return nil, err
		}
		for call, err := range s.Calls(ctx) {
			if err == nil && wanted(call) {
				ids = append(ids[max(0, len(ids)+1-maxIDs):], call.ID)
			}
		}
		return ids, nil
	}, func(id string) string { return id })
}

// namesOnHost asks the host for a list, if the host is running and answers soon.
func namesOnHost[T any](list func(*host.Host, context.Context) ([]T, error), name func(T) string) []string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	h, closeHost, err := connect(ctx, daemon.Find)
	if err != nil {
		return nil
	}
	defer closeHost()
	defer context.AfterFunc(ctx, closeHost)()
	all, _ := list(h, ctx)
	return plainNames(all, name)
}

// plainNames leaves out any name that a shell would need quoted, since a guest or another machine may have supplied it.
func plainNames[T any](all []T, name func(T) string) (names []string) {
	for _, item := range all {
		names = append(names, name(item))
	}
	return slices.DeleteFunc(names, func(name string) bool { return !needsNoQuotes.MatchString(name) })
}
