//go:build linux

package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/proto/errkind"
)

const sessionFormat = 1

// Session is the contents of session.json.
type Session struct {
	Format        int           `json:"format"`
	Created       time.Time     `json:"created"`
	From          string        `json:"from,omitempty"` // a session's snapshot, or a snapshot's session
	Revision      uint64        `json:"revision"`
	Image         string        `json:"image"`
	ImageDigest   string        `json:"image_digest"`
	Tools         []ToolDisk    `json:"tools,omitempty"`
	Init          string        `json:"init,omitempty"`
	CPUs          int           `json:"cpus"`
	Memory        int64         `json:"memory"`
	Disk          int64         `json:"disk"`
	IdleTimeout   time.Duration `json:"idle_timeout_ns"`
	PauseWhenIdle bool          `json:"pause_when_idle,omitempty"`
	CallTimeout   time.Duration `json:"call_timeout_ns,omitempty"`
	MaxAwake      time.Duration `json:"max_awake_ns,omitempty"`
	Egress
	Harness []string          `json:"harness,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`

	// The ids of the requests that made it and of its last updates, by which their retries are known.
	CreateRequest  string   `json:"create_request,omitempty"`
	UpdateRequests []string `json:"update_requests,omitempty"`
}

// A Dir is the directory of a session or of a snapshot.
type Dir string

// Exists reports whether the session does, even if it is damaged. One that can't be looked at now is taken to exist.
func (d Dir) Exists() bool {
	info, err := os.Stat(string(d))
	return err == nil && info.IsDir() || IsTransient(err)
}

// VM is the directory for the session's running VM.
func (d Dir) VM() string { return filepath.Join(string(d), "vm") }

// SessionFile is the path of session.json.
func (d Dir) SessionFile() string { return filepath.Join(string(d), "session.json") }

// Load reads session.json.
func (d Dir) Load() (Session, error) {
	var (
		version struct{ Format int }
		session Session
	)
	text, err := os.ReadFile(d.SessionFile())
	if IsTransient(err) {
		return Session{}, err
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF")) // an editor's
	if err == nil {
		err = json.Unmarshal(text, &version)
	}
	if version.Format > sessionFormat {
		return Session{}, errkind.NewerFormat.Errorf(
			"%s has format %d, and this waxvm reads up to %d; upgrade waxvm", d.SessionFile(), version.Format, sessionFormat)
	}
	if err == nil {
		err = json.Unmarshal(text, &session)
	}
	if err == nil && (session.Format < 1 || !images.AreDigests(session.Digests()) || session.CPUs < 1 || session.Memory < 1 || session.Disk < 1) {
		err = errors.New("its format, image digest or a size is missing")
	}
	if err != nil {
		return Session{}, errkind.Damaged.Errorf(
			"%s is damaged (%v); mend or restore it, or remove the session", d.SessionFile(), err)
	}
	return session, nil
}

// Save replaces session.json.
func (d Dir) Save(session Session) error {
	session.Format = sessionFormat
	return writeJSON(d.SessionFile(), session)
}
