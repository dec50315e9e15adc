package report

import (
	"time"

	"github.com/waxvm/waxvm/host"
)

// A Snapshot describes a snapshot.
type Snapshot struct {
	Name       string    `json:"name"`
	Problem    string    `json:"problem,omitempty"`
	Session    string    `json:"session"`
	Image      string    `json:"image"`
	Created    time.Time `json:"created,omitzero"`
	WithMemory bool      `json:"with_memory"`
	Usage      struct {
		DiskBytes   int64 `json:"disk_bytes"`
		MemoryBytes int64 `json:"memory_bytes"`
	} `json:"usage"`
}

// NewSnapshot describes a snapshot.
func NewSnapshot(s host.Snapshot) Snapshot {
	r := Snapshot{Name: s.Name, Session: s.Session, Image: s.Spec.Image, Created: s.Created, WithMemory: s.Memory > 0}
	r.Usage.DiskBytes = s.Disk
	r.Usage.MemoryBytes = s.Memory
	if s.Err != nil {
		r.Problem = s.Err.Error()
	}
	return r
}
