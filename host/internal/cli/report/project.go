package report

import (
	"time"

	"github.com/waxvm/waxvm/host"
)

// A Project describes a project. A limit is null if there is none.
type Project struct {
	Name           string   `json:"name"`
	Problem        string   `json:"problem,omitempty"`
	Sessions       int      `json:"sessions"`
	MaxSessions    *int     `json:"max_sessions"`
	Memory         int64    `json:"memory_bytes"`
	MaxMemory      *int64   `json:"max_memory_bytes"`
	Disk           int64    `json:"disk_bytes"`
	MaxDisk        *int64   `json:"max_disk_bytes"`
	MaxStreams     *int     `json:"max_streams"`
	MaxRate        *int     `json:"max_rate"`
	Allow          []string `json:"allow"`
	PublicPreviews bool     `json:"public_previews"`
	Usage          usage    `json:"usage"`

	Registries []registry `json:"registries"`
}

type registry struct {
	Host        string `json:"host"`
	Credentials bool   `json:"credentials"`
}

// NewProject describes a project.
func NewProject(p host.Project) Project {
	l := p.Limits
	r := Project{
		Name: p.Name, Sessions: p.Sessions, Memory: p.Memory, Disk: p.Disk, Usage: newUsage(p.Usage),
		MaxSessions: limit(l.Sessions), MaxMemory: limit(l.Memory), MaxDisk: limit(l.Disk), MaxStreams: limit(l.Streams), MaxRate: limit(l.Rate),
		Allow: nonNil(l.Allow), PublicPreviews: l.PublicPreviews, Registries: []registry{},
	}
	for _, listed := range l.Registries {
		r.Registries = append(r.Registries, registry(listed))
	}
	if p.Err != nil {
		r.Problem = p.Err.Error()
	}
	return r
}

func limit[N int | int64](n N) *N {
	if n < 0 {
		return nil
	}
	return &n
}

// A Key describes a key.
type Key struct {
	Name    string    `json:"name"`
	Project string    `json:"project"`
	Session string    `json:"session,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Created time.Time `json:"created"`
}

// NewKey describes a key.
func NewKey(k host.Key) Key { return Key{k.Name, k.Project, k.Session, k.Expires, k.Created} }

// A Preview describes a preview.
type Preview struct {
	URL     string    `json:"url"`
	Token   string    `json:"token,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}
