//go:build linux

package layerdiff

import (
	"cmp"
	"errors"
	"slices"
)

// renames pairs the removed paths with the added paths that have the same files.
//
// One walk notes the removals, and a second walk lets each addition claim one. The walk that reports the differences
// then meets both in the same order.
type renames struct {
	removals   []removal // the first of them, in the order of a walk
	byIdentity []int32   // indexes of removals; those of one identity are in the order of a walk
	met        int       // how many removals the reporting walk has met
	old        finder
}

type removal struct {
	identity identity
	path     string
	state    removalState
}

type removalState uint8

const (
	unclaimed removalState = iota
	claimed                // an addition has the same file
	reported               // as a rename
)

// removalCost is roughly the bytes that a removal takes beside its path.
const removalCost = 56

var errEnough = errors.New("the rest is not needed")

func (c *comparison) findRenames() (*renames, error) {
	r := &renames{old: finder{top: c.tops[0]}}
	room := c.limits.renames
	err := c.walk(removals, func(path string, files [2]*file) error {
		if room -= removalCost + len(path); room < 0 {
			return errEnough
		}
		id, err := files[0].identity()
		r.byIdentity = append(r.byIdentity, int32(len(r.removals)))
		r.removals = append(r.removals, removal{identity: id, path: path})
		return err
	})
	if len(r.removals) == 0 || err != nil && !errors.Is(err, errEnough) {
		return r, unlessEnough(err)
	}
	slices.SortFunc(r.byIdentity, func(a, b int32) int {
		return cmp.Or(r.removals[a].identity.compare(r.removals[b].identity), cmp.Compare(a, b))
	})
	return r, c.walk(additions, func(_ string, files [2]*file) error {
		_, err := r.advance(files[1], unclaimed)
		return err
	})
}

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (id identity) compare(other identity) int {
	return cmp.Or(cmp.Compare(id.inode, other.inode), cmp.Compare(id.created, other.created))
}

// advance finds the first removal of a file that is in a state, and moves it to the next state. It returns the path, or "".
func (r *renames) advance(f *file, from removalState) (string, error) {
	if len(r.removals) == 0 {
		return "", nil
	}
	id, err := f.identity()
	// Among the removals of one file, the states only fall.
	at, found := slices.BinarySearchFunc(r.byIdentity, id, func(i int32, id identity) int {
		return cmp.Or(r.removals[i].identity.compare(id), cmp.Compare(from, r.removals[i].state))
	})
	if err != nil || !found {
		return "", err
	}
	match := &r.removals[r.byIdentity[at]]
	match.state++
	return match.path, nil
}

// source returns the old path and the old file of an addition that is a rename, or else nil. The file is valid until the next call.
func (r *renames) source(added *file) (string, *file, error) {
	path, err := r.advance(added, claimed)
	if path == "" {
		return "", nil, err
	}
	f, err := r.old.find(path)
	return path, f, err
}

// nextIsRenamed reports whether the next removal is part of a rename.
func (r *renames) nextIsRenamed() bool {
	r.met++
	return r.met <= len(r.removals) && r.removals[r.met-1].state != unclaimed
}

func (r *renames) close() {
	if r != nil {
		r.old.close()
	}
}
