//go:build linux

package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The state directory itself is the store of the default project. Each other project has a store of the same shape
// in projects/NAME, so no name or digest in one project can lead to another's files.

const projectFormat = 1

// Project is the contents of project.json.
type Project struct {
	Format        int    `json:"format"`
	ID            string `json:"id,omitempty"` // tells a project from an earlier one of its name; empty for an older project
	Revision      uint64 `json:"revision"`
	CreateRequest string `json:"create_request,omitempty"`
	Limits
}

// Limits bound what a project can use. host.Limits documents the fields.
type Limits struct {
	Sessions       int      `json:"max_sessions"`
	Memory         int64    `json:"max_memory"`
	Disk           int64    `json:"max_disk"`
	Allow          []string `json:"allow,omitempty"`
	PublicPreviews bool     `json:"public_previews,omitempty"`
	Streams        int      `json:"max_streams"`
	Rate           int      `json:"max_rate"`

	Registries []Registry `json:"registries,omitempty"`
}

// A Registry is one from which the host pulls for a project's keys. host.Registry documents the fields.
type Registry struct {
	Host        string `json:"host"`
	Credentials bool   `json:"credentials,omitempty"`
}

func projectsIn(fsys FS, dir string) Collection {
	return Collection{fs: fsys, path: filepath.Join(dir, "projects"), noun: "project"}
}

// ProjectNames lists the projects other than the default one, after removing the unfinished work of a host that crashed.
func (s *Store) ProjectNames() ([]string, error) {
	projects := projectsIn(s.fs, s.dir)
	if exists, err := projects.Dir("").Exists(); !exists {
		return nil, err
	}
	if err := projects.recover(); err != nil {
		return nil, err
	}
	return projects.Names()
}

// CreateProject makes the directory of a project with a valid name.
func (s *Store) CreateProject(name string, record Project) error {
	projects := projectsIn(s.fs, s.dir)
	if err := errors.Join(ensureDir(s.fs, projects.path), s.fs.Sync(s.dir)); err != nil {
		return err
	}
	scratch, err := projects.Scratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	if err := scratch.saveProject(record); err != nil {
		return err
	}
	return projects.name(scratch, name)
}

// OpenProject returns the store of a project that exists. It is covered by this store's lock, and needs no closing.
func (s *Store) OpenProject(name string) (*Store, error) {
	p := &Store{fs: s.fs, logger: s.logger, dir: projectsIn(s.fs, s.dir).Dir(name).path, throwawayDir: s.throwawayDir}
	p.Sessions, p.Snapshots = collectionsIn(p.fs, p.dir)
	p.sharedSnapshots = p.Snapshots
	p.Blanks = Blanks{saved: savedBlanksIn(p.fs, p.dir), running: s.Blanks.running}
	p.Images = p.imageStore(s.Images.Arch)
	p.Images.Stock = &s.Images
	if s.IsShared() { // an earlier project of this name may have left its blank VMs on this node
		local := localPath(p.fs, p.dir)
		if err := errors.Join(os.RemoveAll(local), os.MkdirAll(local, 0o700)); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(ensureDir(p.fs, p.Images.Dir), p.Recover()); err != nil {
		return nil, err
	}
	p.SweepImages()
	return p, p.fs.Sync(p.dir)
}

// RemoveProject deletes a project's directory, and reports whether it is gone.
func (s *Store) RemoveProject(name string) (gone bool, _ error) {
	return projectsIn(s.fs, s.dir).Remove(name, "")
}

// Project reads the store's project.json. If there is none, the record is zero.
func (s *Store) Project() (record Project, _ error) {
	if err := readRecord(s.fs, s.root().projectFile(), projectFormat, &record, "delete it for the default limits"); err != nil {
		return Project{}, err
	}
	return record, nil
}

// SaveProject replaces project.json.
func (s *Store) SaveProject(record Project) error { return s.root().saveProject(record) }

func (d Dir) projectFile() string { return d.join("project.json") }

func (d Dir) saveProject(record Project) error {
	record.Format = projectFormat
	return writeJSON(d.fs, d.projectFile(), record)
}

func (s *Store) root() Dir { return Dir{s.fs, s.dir} }

// RemovedUsage returns the totals of the project's sessions that have been removed.
func (s *Store) RemovedUsage() (Usage, error) { return s.root().Usage() }

// AddRemovedUsage adds a session's totals to RemovedUsage. Calls must not overlap.
func (s *Store) AddRemovedUsage(session Usage) error {
	unlock, err := s.LockShared("usage.json", unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	totals, err := s.RemovedUsage()
	if err != nil {
		return err
	}
	totals.Add(session)
	if err := s.root().SaveUsage(totals); !errors.Is(err, fs.ErrNotExist) { // the project can be removed as soon as it is empty
		return err
	}
	return nil
}
