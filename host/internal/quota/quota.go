//go:build linux

// Package quota holds a project to its limits on sessions and on disk space.
//
// A session counts with the full sizes of its disk and its memory, though it may use less. So a project can't outgrow
// its quota by writing, and a pause never fails for the quota. Snapshots and images count with the space that they take.
//
// A single host measures what is stored afresh at each check, so there is no count that a crash could leave wrong.
// A fleet has too many sessions for that, and keeps a count in a ledger (ledger.go).
package quota

import (
	"cmp"
	"crypto/rand"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A Quota keeps track of one project's claims: room that is set aside for what is not stored yet.
type Quota struct {
	store   *state.Store
	project func() state.Project

	mu     cond.SlowLock
	claims map[*Claim]bool
	closed bool
}

// New returns the quota of a project's store. The function returns the project's record, with its defaults filled in.
func New(store *state.Store, project func() state.Project) *Quota {
	return &Quota{store: store, project: project, claims: map[*Claim]bool{}}
}

// A Claim is room for some things. A thing that is both claimed and stored counts once, with the larger size.
// Claims on the same thing add up, since each can fill a scratch directory.
type Claim struct {
	quota  *Quota
	sizes  sizes  // guarded by quota.mu
	unlock func() // see claimsLock
}

// In a fleet, each claim shares a lock of this name, which keeps another node from removing the project.
const claimsLock = "claims"

// SessionSize returns what a session counts against the quota of disk: the most that its disk and saved memory can take.
func SessionSize(record state.Session) int64 { return record.Disk + record.Memory }

// ClaimSessions claims room for sessions with a record. The sessions may exist already.
func (q *Quota) ClaimSessions(record state.Session, names ...string) (*Claim, error) {
	wanted := sizes{}
	for _, name := range names {
		wanted[session+thing(name)] = SessionSize(record)
	}
	return q.claim(wanted, q.project().Limits)
}

// ClaimExport claims the room of a session that is being exported. An export's open files keep their space even if
// the session is woken or removed. A project that is over its quota can still export, but only a few times at once.
func (q *Quota) ClaimExport(record state.Session, name string) (*Claim, error) {
	const maxExports = 4
	c, err := q.claim(sizes{session + thing(name): SessionSize(record)}, unlimited)
	if err != nil {
		return nil, err
	}
	if q.countClaims(session+thing(name)) > maxExports && q.project().Disk >= 0 {
		c.Release()
		return nil, errkind.Exhausted.Errorf("%d exports of the session are open, which is the limit; wait for one to end", maxExports)
	}
	return c, nil
}

func (q *Quota) countClaims(on thing) (count int) {
	defer q.mu.Lock()()
	for claim := range q.claims {
		if _, ok := claim.sizes[on]; ok {
			count++
		}
	}
	return count
}

// ClaimSnapshot claims room for a snapshot of so many bytes.
func (q *Quota) ClaimSnapshot(name string, size int64) (*Claim, error) {
	return q.claim(sizes{snapshot + thing(name): size}, q.project().Limits)
}

// ClaimImage claims room for an image of so many bytes.
func (q *Quota) ClaimImage(size int64) (*Claim, error) {
	return q.claim(sizes{images + thing(rand.Text()): size}, q.project().Limits)
}

// RemovingSession must be called before a session is removed, and done afterwards.
func (q *Quota) RemovingSession(name string) (done func()) { return q.removing(session + thing(name)) }

// RemovingSnapshot is RemovingSession for a snapshot.
func (q *Quota) RemovingSnapshot(name string) (done func()) {
	return q.removing(snapshot + thing(name))
}

// removing tells a fleet's ledger that a thing is about to change.
func (q *Quota) removing(t thing) (done func()) {
	if q.hasLedger() {
		if c, err := q.claim(sizes{t: 0}, unlimited); err == nil {
			return c.Release
		}
	}
	return func() {}
}

func (q *Quota) claim(wanted sizes, limits state.Limits) (*Claim, error) {
	unlock, err := q.store.LockShared(claimsLock, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer q.mu.Lock()()
	if err := q.check(nil, wanted, limits); err != nil {
		unlock()
		return nil, err
	}
	c := &Claim{q, wanted, unlock}
	q.claims[c] = true
	return c, nil
}

// Resize changes the size of each thing in the claim.
func (c *Claim) Resize(size int64) error {
	defer c.quota.mu.Lock()()
	wanted := sizes{}
	for thing := range c.sizes {
		wanted[thing] = size
	}
	if err := c.quota.check(c.sizes, wanted, c.quota.project().Limits); err != nil {
		return err
	}
	c.sizes = wanted
	return nil
}

// Release gives the room back. Call it once the things are stored, or never will be.
func (c *Claim) Release() {
	q := c.quota
	defer q.mu.Lock()()
	if !q.claims[c] {
		return
	}
	defer c.unlock()
	delete(q.claims, c)
	_ = q.check(nil, nil, unlimited) // which tells a fleet's ledger; if that fails, this node's next claim does
}

var unlimited = state.Limits{Sessions: -1, Disk: -1}

func isLimited(limits state.Limits) bool { return limits.Sessions >= 0 || limits.Disk >= 0 }

// check returns an error unless a claim can change from what it had to what it wants. The caller holds q.mu.
func (q *Quota) check(had, wanted sizes, limits state.Limits) error {
	if q.closed {
		return errkind.NotFound.Errorf("the project has been removed")
	}
	before, after := sizes{}, sizes{}
	for claim := range q.claims {
		before.add(claim.sizes)
		after.add(claim.sizes)
	}
	for thing, size := range had {
		after[thing] -= size
	}
	after.add(wanted)
	if q.hasLedger() {
		// A removal or an export must work on a full volume too. The count is then too high for a while.
		if err := q.checkInLedger(before, after, limits); isLimited(limits) {
			return err
		}
	}
	if !isLimited(limits) {
		return nil
	}
	stored, err := q.measureAll(limits.Disk >= 0)
	if err != nil {
		return err
	}
	return checkGrowth(totalOf(stored, before), totalOf(stored, after), limits)
}

// checkGrowth refuses only what adds to a total that is over its limit, so a project that is over its quota can still shrink.
func checkGrowth(before, after total, limits state.Limits) error {
	switch {
	case limits.Sessions >= 0 && after.Sessions > max(limits.Sessions, before.Sessions):
		return errkind.Exhausted.Errorf("the project has %d of its %d sessions, and this needs %d more; remove some, or ask the operator to raise --max-sessions",
			before.Sessions, limits.Sessions, after.Sessions-before.Sessions)
	case limits.Disk >= 0 && after.Disk > max(limits.Disk, before.Disk):
		return errkind.Exhausted.Errorf("the project has used %s of its %s of disk, and this needs %s more; a session counts with its whole disk and memory, "+
			"so ask for less, remove sessions, snapshots or images, or ask the operator to raise --max-disk",
			printable.RoundedSize(before.Disk), printable.Size(limits.Disk), printable.RoundedSize(after.Disk-before.Disk))
	}
	return nil
}

// Used returns what the project has stored, as it counts against the limits.
func (q *Quota) Used() (sessions int, disk int64, _ error) {
	if q.hasLedger() {
		if used, err := q.usedInLedger(); err == nil {
			return used.Sessions, used.Disk, nil
		}
	}
	all, err := q.measureAll(true)
	used := totalOf(all, nil)
	return used.Sessions, used.Disk, err
}

var errStoring = errkind.Locked.Errorf("something is being stored in the project; remove its keys, and try again")

// CloseIfEmpty calls remove, unless the project has or is making a session or a snapshot. If remove reports
// that the project is gone, all later claims fail.
func (q *Quota) CloseIfEmpty(remove func() (gone bool, _ error)) error {
	defer q.mu.Lock()()
	unlock, lockErr := q.store.LockShared(claimsLock, unix.LOCK_EX|unix.LOCK_NB)
	if lockErr == nil {
		defer unlock()
	}
	sessions, sessionsErr := q.store.Sessions.Names()
	snapshots, snapshotsErr := q.store.Snapshots.Names()
	switch {
	case len(sessions)+len(snapshots) > 0:
		return errkind.Locked.Errorf("the project still has sessions (%d) or snapshots (%d); remove them first", len(sessions), len(snapshots))
	case len(q.claims) > 0 || errors.Is(lockErr, unix.EWOULDBLOCK):
		return errStoring
	}
	err := cmp.Or(lockErr, sessionsErr, snapshotsErr)
	if err == nil {
		q.closed, err = remove()
	}
	return err
}
