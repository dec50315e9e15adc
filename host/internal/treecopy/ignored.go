package treecopy

import (
	"context"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/guestfs"
)

// An Ignorer tells which paths below a guest's directory a copy with [Options.GitIgnore] would leave out.
// It reads each directory once if it is asked about paths in their order.
type Ignorer struct {
	top     string
	filters []filter // of top, and of each directory on the way to the latest path
	release func()
}

// NewIgnorer reads the rules of top and its parents. The caller must Close the result.
func NewIgnorer(ctx context.Context, guest guestfs.Client, top string) (*Ignorer, error) {
	lease, err := guest.Lease(ctx)
	if err != nil {
		return nil, err
	}
	ig := &Ignorer{top: top, release: lease.Release}
	if err := ig.start(ctx, guestSource{lease}); err != nil {
		ig.Close()
		return nil, err
	}
	return ig, nil
}

func (ig *Ignorer) start(ctx context.Context, from source) error {
	f := filter{source: from, useGit: true}
	if err := f.loadParents(ctx, ig.top); err != nil {
		return err
	}
	return ig.enter(ctx, f)
}

// enter loads the rules of a filter's directory, which may have gone, and makes that the innermost filter.
func (ig *Ignorer) enter(ctx context.Context, f filter) error {
	dir := join(ig.top, strings.Join(f.path, "/"))
	entries, err := f.source.ReadDir(ctx, dir)
	if err == nil {
		err = f.load(ctx, dir, entries)
	}
	if err != nil && !isGone(err) {
		return err
	}
	ig.filters = append(ig.filters, f)
	return nil
}

// Ignores takes a clean path that is relative to the top. The path need not exist.
func (ig *Ignorer) Ignores(ctx context.Context, name string, isDir bool) (bool, error) {
	if name == "." {
		return false, nil
	}
	names := strings.Split(name, "/")
	depth := min(len(names), len(ig.filters)) - 1
	for !slices.Equal(ig.filters[depth].path, names[:depth]) {
		depth--
	}
	for ig.filters = ig.filters[:depth+1]; ; depth++ {
		isLast := depth == len(names)-1
		f, copied := ig.filters[depth].child(names[depth], isDir || !isLast)
		if isLast || !copied {
			return !copied, nil
		}
		if err := ig.enter(ctx, f); err != nil {
			return false, err
		}
	}
}

// Close lets the session go idle.
func (ig *Ignorer) Close() { ig.release() }
