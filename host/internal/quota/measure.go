//go:build linux

package quota

import (
	"cmp"
	"maps"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// A thing is one of the prefixes below, and then a name. All the images that are stored are one thing, which has no name.
type thing string

const (
	session  thing = "session/"
	snapshot thing = "snapshot/"
	images   thing = "images/"
)

func (t thing) nameAs(kind thing) (name string, ok bool) {
	return strings.CutPrefix(string(t), string(kind))
}

// sizes are in bytes.
type sizes map[thing]int64

func (s sizes) add(more sizes) {
	for thing, size := range more {
		s[thing] += size
	}
}

// A total is what counts against a project's limits.
type total struct {
	Sessions int   `json:"sessions"`
	Disk     int64 `json:"disk"`
}

func (t total) plus(more total) total  { return total{t.Sessions + more.Sessions, t.Disk + more.Disk} }
func (t total) minus(less total) total { return total{t.Sessions - less.Sessions, t.Disk - less.Disk} }

func totalOf(stored, claimed sizes) (sum total) {
	all := maps.Clone(stored)
	for thing, size := range claimed {
		all[thing] = max(all[thing], size)
	}
	for thing, size := range all {
		sum.Disk += size
		if _, ok := thing.nameAs(session); ok {
			sum.Sessions++
		}
	}
	return sum
}

// measureAll returns the things that are stored. Without withSizes it returns only the sessions, each with a size of zero.
func (q *Quota) measureAll(withSizes bool) (sizes, error) {
	all := sizes{}
	sessions, err := q.store.Sessions.Names()
	for _, name := range sessions {
		all[session+thing(name)] = 0
	}
	if err != nil || !withSizes {
		return all, err
	}
	snapshots, err := q.store.Snapshots.Names()
	for _, name := range snapshots {
		all[snapshot+thing(name)] = 0
	}
	all[images] = 0
	stored, measureErr := q.measure(all)
	return stored, cmp.Or(err, measureErr)
}

// measure returns those of some things that are stored, with the sizes that they have now.
func (q *Quota) measure(things sizes) (sizes, error) {
	var (
		measuring errgroup.Group
		mu        sync.Mutex
		stored    = sizes{}
	)
	measuring.SetLimit(q.store.LooksAtOnce())
	for t := range things {
		measuring.Go(func() error {
			size, exists, err := q.measureOne(t)
			mu.Lock()
			defer mu.Unlock()
			if exists {
				stored[t] = size
			}
			return err
		})
	}
	err := measuring.Wait()
	return stored, err
}

func (q *Quota) measureOne(t thing) (size int64, exists bool, _ error) {
	if name, ok := t.nameAs(session); ok {
		dir := q.store.Sessions.Dir(name)
		record, err := dir.Load() // a session that is damaged or unreadable counts with what it is seen to take
		if vmm.IsShortage(err) {
			return 0, false, err
		}
		disk, memory := dir.Size()
		return max(record.Disk, disk) + max(record.Memory, dir.BootMemory(), memory), err == nil || !dir.IsGone(), nil
	}
	if name, ok := t.nameAs(snapshot); ok {
		disk, memory := q.store.Snapshots.Dir(name).Size()
		return disk + memory, true, nil
	}
	if t != images { // an image that is being added
		return 0, false, nil
	}
	size, err := q.store.Images.OwnSize()
	return size, true, err
}
