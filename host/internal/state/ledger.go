//go:build linux

package state

import (
	"encoding/json"
	"maps"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A Ledger is a project's file in which each node of a fleet says what it holds of the project's quotas.
// Nothing in it outlasts the nodes, or it can be counted again. So a file that is damaged reads as an empty one.
type Ledger[Totals, Entry any] struct {
	Store *Store
	Name  string
}

// A Page is the contents of a Ledger, as one node sees them.
type Page[Totals, Entry any] struct {
	Totals Totals
	Own    Entry
	Others []Entry // of the other nodes that are on the volume
	Gone   []Entry // of the nodes that are no longer; a change of the ledger drops them
}

type ledgerFile[Totals, Entry any] struct {
	Totals Totals           `json:"totals"`
	Nodes  map[string]Entry `json:"nodes"` // by ID
}

func (l Ledger[T, E]) path() string { return filepath.Join(l.Store.dir, l.Name) }

// Read takes no lock.
func (l Ledger[T, E]) Read() (Page[T, E], error) {
	_, page, err := l.read()
	return page, err
}

func (l Ledger[T, E]) read() (file ledgerFile[T, E], page Page[T, E], _ error) {
	text, err := l.Store.fs.ReadFile(l.path())
	if IsTransient(err) {
		return file, page, err
	}
	if json.Unmarshal(text, &file) != nil || file.Nodes == nil {
		file = ledgerFile[T, E]{Nodes: map[string]E{}}
	}
	nodes, self := filepath.Split(l.Store.fs.(SharedFS).WorkDir())
	page.Totals, page.Own = file.Totals, file.Nodes[self]
	delete(file.Nodes, self)
	maps.DeleteFunc(file.Nodes, func(id string, entry E) bool {
		gone := Dir{l.Store.fs, filepath.Join(nodes, id)}.IsGone()
		if gone {
			page.Gone = append(page.Gone, entry)
		} else {
			page.Others = append(page.Others, entry)
		}
		return gone
	})
	return file, page, nil
}

// Change calls change while no other node can, and stores the page's Totals and Own unless change fails.
func (l Ledger[T, E]) Change(change func(*Page[T, E]) error) error {
	unlock, err := l.Store.LockShared(l.Name, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	file, page, err := l.read()
	if err == nil {
		err = change(&page)
	}
	if err != nil {
		return err
	}
	file.Totals, file.Nodes[filepath.Base(l.Store.fs.(SharedFS).WorkDir())] = page.Totals, page.Own
	text, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return l.Store.fs.Replace(l.path(), text)
}
