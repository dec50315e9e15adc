//go:build linux

package layerdiff

import (
	"slices"
	"strings"
)

// eachSuspect calls visit, in order, with each name at or below which two directories may differ.
// Either directory may be nil.
func (c *comparison) eachSuspect(dirs [2]*dir, visit func(name string) error) error {
	l := listing{comparison: c}
	for i, d := range dirs {
		if d != nil {
			l.uppers[i], l.lowers[i], l.marks[i] = d.upper, d.lower, d.snapshot.marks.of(d.upper)
		}
	}
	l.lowersMatch = l.lowers[0].number() == l.lowers[1].number() && len(c.relinked) == 0
	names, complete, err := l.marked()
	if err != nil {
		return err
	} else if complete {
		return c.visitAll(names, visit)
	}
	for last := ""; !complete; {
		if names, last, err = l.next(last); err == nil {
			err = c.visitAll(names, visit)
		}
		if err != nil {
			return err
		}
		complete = last == ""
	}
	return nil
}

func (c *comparison) visitAll(names []string, visit func(name string) error) error {
	size := 0
	for _, name := range names {
		size += nameCost + len(name)
	}
	c.pending += size
	defer func() { c.pending -= size }()
	for _, name := range names {
		if err := visit(name); err != nil {
			return err
		}
	}
	return nil
}

// A listing finds the names at which two directories may differ.
type listing struct {
	*comparison
	uppers, lowers [2]*layerDir
	marks          [2]mark
	lowersMatch    bool // all that the image shows through the two directories is the same
}

// marked returns the marked names, and whether they are sure to be the only ones that matter.
func (l *listing) marked() (names []string, complete bool, _ error) {
	old, current := l.marks[0], l.marks[1]
	if !l.lowersMatch || l.uppers[0].number() != l.uppers[1].number() || old.anyName || current.anyName || old.changed && current.changed {
		return nil, false, nil
	}
	names = slices.Concat(old.names, current.names)
	slices.Sort(names)
	names = slices.Compact(names)
	if !old.changed && !current.changed {
		return names, true, nil
	}
	// Each name that the changed directory has gained is marked, but a name that it has lost may not be. In btrfs, the
	// size of a directory is twice the length of its names. So the sizes show whether the marked names explain everything.
	var unmarked [2]int64
	for i, upper := range l.uppers {
		unmarked[i] = upper.size
		for _, name := range names {
			if e, err := upper.stat(name); err != nil {
				return nil, false, err
			} else if e != nil {
				unmarked[i] -= 2 * int64(len(name))
			}
		}
	}
	return names, unmarked[0] == unmarked[1], nil
}

// A listed is one entry of one of the four directories.
type listed struct {
	name            string
	inode           uint64
	side            uint8
	lower, mayBeDir bool
}

func (e listed) cost() int { return 2*nameCost + len(e.name) }

// next returns the first suspects whose names come after a name. If there may be more, last is the name to go on from.
func (l *listing) next(after string) (names []string, last string, _ error) {
	entries, last, err := l.read(after)
	room := (l.limits.pending - l.pending) / 2 // the rest is for the directories below
	for len(entries) > 0 {
		count := 1
		for count < len(entries) && entries[count].name == entries[0].name {
			count++
		}
		if name := entries[0].name; l.isSuspect(entries[:count]) {
			names = append(names, name)
			if room -= nameCost + len(name); room < 0 {
				return names, name, err
			}
		}
		entries = entries[count:]
	}
	return names, last, err
}

// read returns the entries whose names come after a name, in order. If not all of them fit, it stops at the name last.
func (l *listing) read(after string) (entries []listed, last string, _ error) {
	byName := func(a, b listed) int { return strings.Compare(a.name, b.name) }
	size := 0
	for i, d := range []*layerDir{l.uppers[0], l.uppers[1], l.lowers[0], l.lowers[1]} {
		if i >= 2 && l.lowersMatch {
			break
		}
		if err := d.list(l.buffer(0), func(name []byte, inode uint64, mayBeDir bool) {
			if string(name) <= after || last != "" && string(name) > last {
				return
			}
			e := listed{name: string(name), inode: inode, side: uint8(i % 2), lower: i >= 2, mayBeDir: mayBeDir}
			entries = append(entries, e)
			if size += e.cost(); size <= l.limits.listing {
				return
			}
			slices.SortFunc(entries, byName)
			for last = entries[len(entries)*3/4].name; entries[len(entries)-1].name > last; entries = entries[:len(entries)-1] {
				size -= entries[len(entries)-1].cost()
			}
		}); err != nil {
			return nil, "", err
		}
	}
	slices.SortFunc(entries, byName)
	return entries, last, nil
}

// isSuspect takes all the entries of one name.
func (l *listing) isSuspect(entries []listed) bool {
	var uppers, lowers [2]uint64
	mayBeDir := false
	for _, e := range entries {
		if e.lower {
			lowers[e.side] = e.inode
		} else {
			uppers[e.side] = e.inode
		}
		mayBeDir = mayBeDir || e.mayBeDir
	}
	switch name := entries[0].name; {
	case uppers[0] != uppers[1], mayBeDir && !l.lowersMatch:
		return true
	case uppers[0] != 0:
		return l.marks[0].has(name) || l.marks[1].has(name)
	}
	return lowers[0] != lowers[1] || l.relinked[uint32(lowers[0])]
}
