//go:build linux

package layerdiff

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
)

// marks lead from the top of a snapshot to each of its changed inodes. They are keyed by the inode number of a directory.
// Nil marks mean that too much has changed to remember, so that anything may have.
type marks map[uint64]*mark

// A mark describes a directory that has changed, or that has a changed inode somewhere below it.
type mark struct {
	changed bool     // the directory itself has been written, and so may have lost entries
	names   []string // the entries that have changed, or that lead to a change; in order
	anyName bool     // there was no room for all of those
}

// of returns the mark of a directory of the upper layer.
func (m marks) of(d *layerDir) mark {
	if m == nil {
		return mark{changed: true, anyName: true}
	} else if found := m[d.number()]; found != nil {
		return *found
	}
	return mark{}
}

func (m mark) has(name string) bool {
	_, found := slices.BinarySearch(m.names, name)
	return found || m.anyName
}

// These are roughly the bytes that a mark takes, and that a name takes beside its text.
const markCost, nameCost = 80, 32

var errTooManyMarks = errors.New("too many directories have changed")

// A marker spends up to half of its room on names, and the rest on directories.
type marker struct {
	store             store
	marks             marks
	nameRoom, dirRoom int
	unnamed           []uint64 // directories that have a mark, and whose own names have none yet
}

// findMarks marks the inodes that have been written after a generation.
func findMarks(st store, after uint64, room int) (marks, error) {
	m := marker{store: st, marks: marks{}, nameRoom: room / 2, dirRoom: room / 2}
	err := st.Changed(after, func(inode btrfs.Inode) error { return m.markInode(inode, after) })
	if errors.Is(err, errTooManyMarks) {
		return nil, nil
	}
	for _, found := range m.marks {
		slices.Sort(found.names)
	}
	return m.marks, err
}

func (m *marker) markInode(inode btrfs.Inode, after uint64) (err error) {
	switch kind := inode.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		m.markDir(inode.Number).changed = true
	case kind == unix.S_IFCHR && inode.Device == 0:
		// Thousands of whiteouts share one inode, and only its new names matter.
		err = m.store.Names(inode.Number, after, m.markName)
	default:
		err = m.store.Names(inode.Number, 0, m.markName)
	}
	for err == nil && len(m.unnamed) > 0 {
		last := len(m.unnamed) - 1
		number := m.unnamed[last]
		m.unnamed = m.unnamed[:last]
		err = m.store.Names(number, 0, m.markName)
	}
	return err
}

func (m *marker) markDir(number uint64) *mark {
	if m.marks[number] == nil {
		m.marks[number] = new(mark)
		m.dirRoom -= markCost
		if number != btrfs.TopInode {
			m.unnamed = append(m.unnamed, number)
		}
	}
	return m.marks[number]
}

func (m *marker) markName(dir uint64, name string) error {
	found := m.markDir(dir)
	if m.nameRoom -= nameCost + len(name); m.nameRoom < 0 {
		found.anyName = true
	} else {
		found.names = append(found.names, name)
	}
	if m.dirRoom < 0 {
		return errTooManyMarks
	}
	return nil
}
