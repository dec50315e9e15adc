//go:build linux

// Package quota holds a project to its limits on sessions and on disk space.
//
// A session counts with the full sizes of its disk and its memory, though it may use less. So a project can't outgrow
// its quota by writing, and a pause never fails for the quota. Snapshots and images count with the space that they take.
//
// What is stored is measured afresh at each check, so there is no count that a crash could leave wrong.
package quota

import (
	"cmp"
	"crypto/rand"
	"maps"
	"sync"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A Quota keeps track of one project's claims: room that is set aside for what is not stored yet.
type Quota struct {
	store  *state.Store
	limits func() state.Limits

	mu     sync.Mutex
	claims map[*Claim]bool
	closed bool
}

// New returns the quota of a project's store.
func New(store *state.Store, limits func() state.Limits) *Quota {
	return &Quota{store: store, limits: limits, claims: map[*Claim]bool{}}
}

// A Claim is room for some things. A thing that is both claimed and stored counts once, with the larger size.
// Claims on the same thing add up, since each can fill a scratch directory.
type Claim struct {
	quota *Quota
	sizes sizes // guarded by quota.mu
}

type (
	sizes map[thing]int64
	thing struct{ kind, name string }
)

// The kinds of thing.
const (
	session  = "session"
	snapshot = "snapshot"
	images   = "images"
)

// SessionSize returns what a session counts against the quota of disk: the most that its disk and saved memory can take.
func SessionSize(record state.Session) int64 { return record.Disk + record.Memory }

// ClaimSessions claims room for sessions with a record. The sessions may exist already.
func (q *Quota) ClaimSessions(record state.Session, names ...string) (*Claim, error) {
	wanted := sizes{}
	for _, name := range names {
		wanted[thing{session, name}] = SessionSize(record)
	}
	return q.claim(wanted)
}

// ClaimExport claims the room of a session that is being exported. An export's open files keep their space even if
// the session is woken or removed. A project that is over its quota can still export, but only a few times at once.
func (q *Quota) ClaimExport(record state.Session, name string) (*Claim, error) {
	const maxExports = 4
	q.mu.Lock()
	defer q.mu.Unlock()
	exports := 0
	for claim := range q.claims {
		if _, ok := claim.sizes[thing{session, name}]; ok {
			exports++
		}
	}
	if exports >= maxExports && q.limits().Disk >= 0 {
		return nil, errkind.Exhausted.Errorf("%d exports of the session are open, which is the limit; wait for one to end", maxExports)
	}
	c := &Claim{q, sizes{{session, name}: SessionSize(record)}}
	q.claims[c] = true
	return c, nil
}

// ClaimSnapshot claims room for a snapshot of so many bytes.
func (q *Quota) ClaimSnapshot(name string, size int64) (*Claim, error) {
	return q.claim(sizes{{snapshot, name}: size})
}

// ClaimImage claims room for an image of so many bytes.
func (q *Quota) ClaimImage(size int64) (*Claim, error) {
	return q.claim(sizes{{images, rand.Text()}: size})
}

func (q *Quota) claim(wanted sizes) (*Claim, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.check(nil, wanted); err != nil {
		return nil, err
	}
	c := &Claim{q, wanted}
	q.claims[c] = true
	return c, nil
}

// Resize changes the size of each thing in the claim.
func (c *Claim) Resize(size int64) error {
	c.quota.mu.Lock()
	defer c.quota.mu.Unlock()
	wanted := sizes{}
	for thing := range c.sizes {
		wanted[thing] = size
	}
	if err := c.quota.check(c.sizes, wanted); err != nil {
		return err
	}
	c.sizes = wanted
	return nil
}

// Release gives the room back. Call it once the things are stored, or never will be.
func (c *Claim) Release() {
	c.quota.mu.Lock()
	defer c.quota.mu.Unlock()
	delete(c.quota.claims, c)
}

// check returns an error unless a claim can change from what it had to what it wants. It refuses only what adds to
// a total that is over its limit, so a project that is over its quota can still shrink.
func (q *Quota) check(had, wanted sizes) error {
	if q.closed {
		return errkind.NotFound.Errorf("the project has been removed")
	}
	limits := q.limits()
	if limits.Sessions < 0 && limits.Disk < 0 {
		return nil
	}
	stored, err := q.measure(limits.Disk >= 0)
	if err != nil {
		return err
	}
	claimed := sizes{}
	for claim := range q.claims {
		claimed.add(claim.sizes, +1)
	}
	hadSessions, hadDisk := totals(stored, claimed)
	claimed.add(had, -1)
	claimed.add(wanted, +1)
	sessions, disk := totals(stored, claimed)
	switch {
	case limits.Sessions >= 0 && sessions > max(limits.Sessions, hadSessions):
		return errkind.Exhausted.Errorf("the project has %d of its %d sessions, and this needs %d more; remove some, or ask the operator to raise --max-sessions",
			hadSessions, limits.Sessions, sessions-hadSessions)
	case limits.Disk >= 0 && disk > max(limits.Disk, hadDisk):
		return errkind.Exhausted.Errorf("the project has used %s of its %s of disk, and this needs %s more; a session counts with its whole disk and memory, "+
			"so ask for less, remove sessions, snapshots or images, or ask the operator to raise --max-disk",
			printable.RoundedSize(hadDisk), printable.Size(limits.Disk), printable.RoundedSize(disk-hadDisk))
	}
	return nil
}

func (s sizes) add(more sizes, sign int64) {
	for thing, size := range more {
		s[thing] += sign * size
	}
}

func totals(stored, claimed sizes) (sessions int, disk int64) {
	all := maps.Clone(stored)
	for thing, size := range claimed {
		all[thing] = max(all[thing], size)
	}
	for thing, size := range all {
		disk += size
		if thing.kind == session {
			sessions++
		}
	}
	return sessions, disk
}

// measure returns the things that are stored. Without withSizes it returns only the sessions, each with a size of zero.
func (q *Quota) measure(withSizes bool) (sizes, error) {
	all := sizes{}
	sessions, err := q.store.Sessions.Names()
	for _, name := range sessions {
		all[thing{session, name}] = 0
	}
	if err != nil || !withSizes {
		return all, err
	}
	for _, name := range sessions {
		dir := q.store.Sessions.Dir(name)
		record, err := dir.Load() // a session that is damaged or unreadable counts with what it is seen to take
		if vmm.IsShortage(err) {
			return nil, err
		}
		disk, memory := dir.Size()
		all[thing{session, name}] = max(record.Disk, disk) + max(record.Memory, dir.BootMemory(), memory)
	}
	snapshots, err := q.store.Snapshots.Names()
	for _, name := range snapshots {
		disk, memory := q.store.Snapshots.Dir(name).Size()
		all[thing{snapshot, name}] = disk + memory
	}
	size, imagesErr := q.store.Images.OwnSize()
	all[thing{kind: images}] = size
	return all, cmp.Or(err, imagesErr)
}

// Used returns what the project has stored, as it counts against the limits.
func (q *Quota) Used() (sessions int, disk int64, _ error) {
	all, err := q.measure(true)
	sessions, disk = totals(all, nil)
	return sessions, disk, err
}

// CloseIfEmpty calls remove, unless the project has or is making a session or a snapshot. If remove reports
// that the project is gone, all later claims fail.
func (q *Quota) CloseIfEmpty(remove func() (gone bool, _ error)) (err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	sessions, sessionsErr := q.store.Sessions.Names()
	snapshots, snapshotsErr := q.store.Snapshots.Names()
	switch {
	case sessionsErr != nil || snapshotsErr != nil:
		return cmp.Or(sessionsErr, snapshotsErr)
	case len(sessions)+len(snapshots) > 0:
		return errkind.Locked.Errorf("the project still has %d sessions and %d snapshots; remove them first", len(sessions), len(snapshots))
	case len(q.claims) > 0:
		return errkind.Locked.Errorf("something is being stored in the project; remove its keys, and try again")
	}
	q.closed, err = remove()
	return err
}
