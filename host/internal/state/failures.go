//go:build linux

package state

import (
	"encoding/json"
	"time"
)

// A Failure describes a service or harness that keeps failing.
type Failure struct {
	Service   string    `json:"service,omitempty"` // empty for the harness
	Count     int       `json:"count"`
	Time      time.Time `json:"time"`
	Reason    string    `json:"reason"`
	LastWords string    `json:"last_words,omitempty"`
}

type failuresFile struct {
	Format   int       `json:"format"`
	Failures []Failure `json:"failures"`
}

func (d Dir) failuresPath() string { return d.join("failures.json") }

// Failures returns what was failing when the guest last reported. If the file can't be read, it returns nothing.
func (d Dir) Failures() []Failure {
	var file failuresFile
	text, _ := d.fs.ReadFile(d.failuresPath())
	_ = json.Unmarshal(text, &file)
	return file.Failures
}

// SaveFailures replaces the list that Failures returns.
func (d Dir) SaveFailures(failures []Failure) error {
	if len(failures) == 0 {
		return d.fs.RemoveAll(d.failuresPath())
	}
	return writeJSON(d.fs, d.failuresPath(), failuresFile{Format: 1, Failures: failures})
}
