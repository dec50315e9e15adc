package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
)

// A build of a template ends in a snapshot, which can't be renamed. So a catalog says which build each template's
// tags lead to. It grants nothing: a tag counts only while the key's project has its build's snapshot.

// A tag is one of a template's names for a build.
type tag struct {
	Template string    `json:"template"`
	Name     string    `json:"tag"`
	Build    string    `json:"build"` // its ID
	Assigned time.Time `json:"assigned"`
	commands `json:"-"`
}

// commands are what a build has run before its snapshot. A template that starts from this one inherits them.
type commands struct {
	StartCmd string `json:"startCmd,omitempty"`
	ReadyCmd string `json:"readyCmd,omitempty"`
}

// A catalog keeps the tags of each project in a file.
type catalog struct {
	storage *storage
	dir     string
	cache   sync.Map // a cachedTags for each project
}

// cachedTags hold for as long as their file is the same, since another node of a fleet can replace it.
type cachedTags struct {
	tags []tag
	file fs.FileInfo
}

func newCatalog(s *storage, dir string) *catalog { return &catalog{storage: s, dir: dir} }

const catalogFormat = 1

type catalogFile struct {
	Format   int                 `json:"format"`
	Tags     []tag               `json:"tags"`
	Commands map[string]commands `json:"commands"` // by build, since a build can have many tags
}

func (c *catalog) path(project string) string { return filepath.Join(c.dir, project+".json") }

func (c *catalog) lock(ctx context.Context, project string) (unlock func(), _ error) {
	return c.storage.lock(ctx, "templates "+project)
}

func errUnreadable(project string) error {
	return fmt.Errorf("the project's templates can't be read; the operator can delete e2b/templates/%s.json, and you then build them again", project)
}

// tags returns a project's tags. The caller must not change them.
func (c *catalog) tags(project string) ([]tag, error) {
	f, err := os.Open(c.path(project)) // unlike a stat, this makes NFS ask its server
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, errUnreadable(project)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, errUnreadable(project)
	}
	if value, ok := c.cache.Load(project); ok {
		if old := value.(cachedTags); os.SameFile(old.file, info) && old.file.ModTime().Equal(info.ModTime()) && old.file.Size() == info.Size() {
			return old.tags, nil
		}
	}
	var file catalogFile
	text, err := io.ReadAll(f)
	switch {
	case err != nil || json.Unmarshal(text, &file) != nil:
		return nil, errUnreadable(project)
	case file.Format > catalogFormat:
		return nil, errors.New("a newer waxvm has stored the project's templates; upgrade this one")
	}
	for i, t := range file.Tags {
		file.Tags[i].commands = file.Commands[t.Build]
	}
	c.cache.Store(project, cachedTags{file.Tags, info})
	return file.Tags, nil
}

// change replaces a project's tags, and returns those that it had. The function gets a copy of them.
func (c *catalog) change(ctx context.Context, project string, change func([]tag) ([]tag, error)) (before, after []tag, _ error) {
	unlock, err := c.lock(ctx, project)
	if err != nil {
		return nil, nil, err
	}
	defer unlock()
	c.cache.Delete(project) // so that no change is lost even if two files look the same
	defer c.cache.Delete(project)
	if before, err = c.tags(project); err != nil {
		return nil, nil, err
	}
	if after, err = change(slices.Clone(before)); err != nil {
		return nil, nil, err
	}
	file := catalogFile{catalogFormat, after, map[string]commands{}}
	for _, t := range after {
		file.Commands[t.Build] = t.commands
	}
	text, _ := json.Marshal(file) // none of its fields can fail
	if err := c.storage.replace(c.path(project), text); err != nil {
		return nil, nil, err
	}
	return before, after, nil
}

// sweep deletes the files of projects that have been removed. Whatever it fails to delete is left for the next daemon.
func (c *catalog) sweep(ctx context.Context, h *host.Host) {
	entries, _ := os.ReadDir(c.dir)
	for _, entry := range entries {
		if project, isCatalog := strings.CutSuffix(entry.Name(), ".json"); isCatalog {
			if _, err := h.InProject(ctx, project); errors.Is(err, fs.ErrNotExist) {
				_ = c.storage.removeAll(c.path(project))
			}
		}
	}
}
