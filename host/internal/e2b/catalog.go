package e2b

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/durable"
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
	dir string

	mu        sync.Mutex
	byProject map[string][]tag // the files that have been read; no list changes once it is here
}

const catalogFormat = 1

type catalogFile struct {
	Format   int                 `json:"format"`
	Tags     []tag               `json:"tags"`
	Commands map[string]commands `json:"commands"` // by build, since a build can have many tags
}

func (c *catalog) path(project string) string { return filepath.Join(c.dir, project+".json") }

// tags returns a project's tags. The caller must not change them.
func (c *catalog) tags(project string) ([]tag, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.load(project)
}

// load needs c.mu.
func (c *catalog) load(project string) ([]tag, error) {
	if tags, isLoaded := c.byProject[project]; isLoaded {
		return tags, nil
	}
	var file catalogFile
	text, err := os.ReadFile(c.path(project))
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the project's templates can't be read; the operator can delete e2b/templates/%s.json, and you then build them again", project)
	case file.Format > catalogFormat:
		return nil, errors.New("a newer waxvm has stored the project's templates; upgrade this one")
	}
	for i, t := range file.Tags {
		file.Tags[i].commands = file.Commands[t.Build]
	}
	c.byProject[project] = file.Tags
	return file.Tags, nil
}

// change replaces a project's tags, and returns those that it had. The function gets a copy of them.
func (c *catalog) change(project string, change func([]tag) ([]tag, error)) (before, after []tag, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if before, err = c.load(project); err != nil {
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
	if err := durable.Replace(c.path(project), text); err != nil {
		return nil, nil, err
	}
	c.byProject[project] = after
	return before, after, nil
}
