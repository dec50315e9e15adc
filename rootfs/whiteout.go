package rootfs

import (
	"errors"

	"github.com/waxvm/waxvm/rootfs/internal/ext4"
)

var errBadWhiteout = errors.New("a whiteout must be empty, and name a file")

// A layer records what the current layer has written. A whiteout hides only the files of lower layers, even if it
// comes after this layer's own files in the tar.
type layer struct {
	written map[slot]bool        // its entries, and the directories that lead to them
	cleared map[*ext4.Inode]bool // directories in which nothing older is left
}

func (t *tree) startLayer() {
	t.layer = &layer{written: map[slot]bool{}, cleared: map[*ext4.Inode]bool{}}
}

// whiteOut removes what lower layers put at name.
func (t *tree) whiteOut(name string) error {
	at, err := t.locate(name, false)
	if err == nil {
		t.layer.hide(at)
	} else if !errors.Is(err, errNoDirectory) {
		return err
	}
	return t.count()
}

// makeOpaque removes what lower layers put in a directory.
func (t *tree) makeOpaque(dir string) error {
	at, err := t.locate(dir+opaqueMarker, false)
	if err == nil {
		t.layer.clear(at.dir)
	} else if !errors.Is(err, errNoDirectory) {
		return err
	}
	return t.count()
}

func (l *layer) hide(at slot) {
	if !l.written[at] {
		delete(at.dir.Children, at.name)
	} else if n := at.inode(); n != nil && n.Type == ext4.Directory {
		l.clear(n)
	}
}

func (l *layer) clear(dir *ext4.Inode) {
	if l.cleared[dir] {
		return
	}
	l.cleared[dir] = true
	for name := range dir.Children {
		l.hide(slot{dir, name})
	}
}

// dropOverlayWhiteouts removes the character devices numbered 0:0. The guest's
// overlay would list each of them, and yet say that it does not exist.
func dropOverlayWhiteouts(dir *ext4.Inode) {
	for name, n := range dir.Children {
		if n.Type == ext4.CharDevice && n.Major == 0 && n.Minor == 0 {
			delete(dir.Children, name)
		}
		dropOverlayWhiteouts(n)
	}
}
