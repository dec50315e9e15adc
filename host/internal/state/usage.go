//go:build linux

package state

import (
	"encoding/json"
	"time"
)

const usageFormat = 1

// Usage is the contents of usage.json: a session's totals.
type Usage struct {
	Format   int           `json:"format"`
	Awake    time.Duration `json:"awake_ns"`
	CPU      time.Duration `json:"cpu_ns"`
	Sent     int64         `json:"sent_bytes"`
	Received int64         `json:"received_bytes"`
	Last     VMUsage       `json:"last_vm"` // the part of the latest VM's usage that the totals include
}

// A VMUsage is what one VM has used.
type VMUsage struct {
	Started time.Time     `json:"started"`
	Awake   time.Duration `json:"awake_ns"`
	CPU     time.Duration `json:"cpu_ns"`
}

// Count adds a VM's usage to the totals, except for the part that they include already.
// A VM that one host adopts from another is thus counted only once.
func (u *Usage) Count(now VMUsage) {
	if !now.Started.Equal(u.Last.Started) {
		u.Last = VMUsage{Started: now.Started}
	}
	awake, cpu := max(now.Awake-u.Last.Awake, 0), max(now.CPU-u.Last.CPU, 0)
	u.Awake, u.Last.Awake = u.Awake+awake, u.Last.Awake+awake
	u.CPU, u.Last.CPU = u.CPU+cpu, u.Last.CPU+cpu
}

// Add adds another session's totals.
func (u *Usage) Add(other Usage) {
	u.Awake += other.Awake
	u.CPU += other.CPU
	u.Sent += other.Sent
	u.Received += other.Received
}

func (d Dir) usageFile() string { return d.join("usage.json") }

// Usage reads usage.json. If that is missing or damaged, the count starts from zero.
func (d Dir) Usage() (usage Usage, _ error) {
	text, err := d.fs.ReadFile(d.usageFile())
	if IsTransient(err) {
		return usage, err
	}
	_ = json.Unmarshal(text, &usage)
	return usage, nil
}

// SaveUsage replaces usage.json, unless a newer waxvm wrote it.
func (d Dir) SaveUsage(usage Usage) error {
	if usage.Format > usageFormat {
		return nil
	}
	usage.Format = usageFormat
	return writeJSON(d.fs, d.usageFile(), usage)
}
