//go:build linux

package quota

import (
	"maps"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host/internal/state"
)

// A fleet's ledger has each node's claims, and a count of the sessions and snapshots that no claim names. A thing changes
// only while it is claimed. It leaves the count with its first claim, and returns with its new size after its last,
// which may have ended with its node. So a check measures only the things that are claimed.
type page = state.Page[count, sizes]

type count struct {
	total
	Revision uint64    `json:"revision"` // of the project, which has no ledger while it has no limits
	Measured time.Time `json:"measured"` // when everything was last measured
}

// A count can drift, as when a session is deleted by hand. These are the ages at which it is measured again.
const (
	maxAge         = 24 * time.Hour
	maxAgeToRefuse = 10 * time.Minute
)

func (q *Quota) hasLedger() bool { return q.store.IsShared() && isLimited(q.project().Limits) }

func (q *Quota) ledger() state.Ledger[count, sizes] {
	return state.Ledger[count, sizes]{Store: q.store, Name: "quota.json"}
}

func (q *Quota) isFresh(c count, age time.Duration) bool {
	return c.Revision >= q.project().Revision && time.Since(c.Measured).Abs() < age
}

// checkInLedger returns an error unless this node's claims can go from before to after, and otherwise records them.
func (q *Quota) checkInLedger(before, after sizes, limits state.Limits) error {
	var refusal error
	err := q.ledger().Change(func(p *page) error {
		others := sum(p.Others...)
		for _, age := range []time.Duration{maxAge, maxAgeToRefuse} {
			rest, stored, err := q.split(p, age, sum(before, after))
			if err != nil {
				return err
			}
			refusal = checkGrowth(rest.plus(totalOf(stored, sum(others, before))), rest.plus(totalOf(stored, sum(others, after))), limits)
			p.Own, p.Gone = after, nil
			if refusal != nil {
				p.Own = before
			}
			p.Totals.total = rest.plus(totalOf(without(stored, others, p.Own), nil))
			if refusal == nil || q.isFresh(p.Totals, maxAgeToRefuse) {
				break
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return refusal
}

// split measures the images, the things that a page claims, and some more. It returns those that are stored, and the total of the rest.
// If the page's count is over an age, it measures everything.
func (q *Quota) split(p *page, age time.Duration, more sizes) (rest total, stored sizes, err error) {
	if !q.isFresh(p.Totals, age) {
		p.Totals = count{Revision: q.project().Revision, Measured: time.Now()}
		stored, err = q.measureAll(true)
		return total{}, stored, err
	}
	claimed := sum(slices.Concat(p.Others, p.Gone, []sizes{p.Own})...)
	stored, err = q.measure(sum(claimed, more, sizes{images: 0}))
	return p.Totals.minus(totalOf(without(stored, claimed), nil)), stored, err
}

func (q *Quota) usedInLedger() (total, error) {
	p, err := q.ledger().Read()
	if err != nil {
		return total{}, err
	}
	rest, stored, err := q.split(&p, maxAge, nil)
	return rest.plus(totalOf(stored, nil)), err
}

func sum(parts ...sizes) sizes {
	all := sizes{}
	for _, part := range parts {
		all.add(part)
	}
	return all
}

// without returns the sessions and snapshots among the stored things that no claim names.
func without(stored sizes, claims ...sizes) sizes {
	claimed, rest := sum(claims...), maps.Clone(stored)
	maps.DeleteFunc(rest, func(t thing, _ int64) bool {
		_, isClaimed := claimed[t]
		return isClaimed || t == images
	})
	return rest
}
