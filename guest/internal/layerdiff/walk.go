//go:build linux

package layerdiff

import (
	"cmp"
	"fmt"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A scope selects the paths that a walk visits.
type scope int

const (
	everything scope = iota // each path that may differ
	removals                // each path that only the old side has
	additions               // each path that only the new side has
)

type walker struct {
	*comparison
	scope scope
	visit func(path string, files [2]*file) error
	path  []byte // relative to the request's directory; empty for that directory
}

// walk calls visit with what each side has at some paths. A directory comes before its entries, which come in order of name.
func (c *comparison) walk(s scope, visit func(path string, files [2]*file) error) error {
	w := walker{comparison: c, scope: s, visit: visit}
	return w.walkFiles(c.tops)
}

func (w *walker) walkFiles(files [2]*file) error {
	old, current := files[0], files[1]
	if old == nil && (current == nil || w.scope == removals) || current == nil && w.scope == additions {
		return nil
	}
	if len(w.path) > wire.MaxDiffPath {
		return &wire.Failure{Step: wire.StepLimit, Message: fmt.Sprintf(
			"the path that starts with %.100q has over %d bytes, which is too long for a diff; compare only a directory that doesn't hold it",
			w.path, wire.MaxDiffPath)}
	}
	if w.scope == everything || old == nil || current == nil {
		if err := w.visit(cmp.Or(string(w.path), "."), files); err != nil {
			return err
		}
	}
	oldDir, oldErr := old.openDir()
	defer oldDir.close()
	currentDir, currentErr := current.openDir()
	defer currentDir.close()
	if err := cmp.Or(oldErr, currentErr); err != nil || oldDir == nil && currentDir == nil {
		return err
	}
	return w.walkDirs([2]*dir{oldDir, currentDir})
}

func (w *walker) walkDirs(dirs [2]*dir) error {
	if len(w.path) > 0 {
		w.path = append(w.path, '/')
	}
	prefix := len(w.path)
	return w.eachSuspect(dirs, func(name string) error {
		if name == ".git" && w.request.Contents {
			return nil
		}
		old, oldErr := dirs[0].lookUp(name)
		current, currentErr := dirs[1].lookUp(name)
		if err := cmp.Or(oldErr, currentErr); err != nil {
			return err
		}
		w.path = append(w.path[:prefix], name...)
		return w.walkFiles([2]*file{old, current})
	})
}
