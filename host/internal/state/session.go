//go:build linux

package state

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/images"
)

const (
	sessionFormat = 1
	// movingFormat is the format of a record that has a Move. A release that ignored that field would mount the
	// old image's changes on the new image.
	movingFormat = 2
	// volumeFormat is the format of a record that has a Volume or a NewDisk. An older release would not find the session's files.
	volumeFormat = 3
)

// Session is the record of a session or a snapshot: the contents of its session.json.
type Session struct {
	Format        int           `json:"format"`
	ID            string        `json:"id,omitempty"`
	Created       time.Time     `json:"created"`
	From          string        `json:"from,omitempty"` // a session's snapshot, or a snapshot's session
	Revision      uint64        `json:"revision"`
	Image         string        `json:"image"`
	ImageDigest   string        `json:"image_digest"`
	Tools         []ToolDisk    `json:"tools,omitempty"`
	Init          string        `json:"init,omitempty"`
	Containers    *bool         `json:"containers,omitempty"` // nil if neither the spec nor the image has a say
	NoServices    bool          `json:"no_services,omitempty"`
	Checkpoints   int           `json:"checkpoints,omitempty"`
	CPUs          int           `json:"cpus"`
	Memory        int64         `json:"memory"`
	Disk          int64         `json:"disk"`
	IdleTimeout   time.Duration `json:"idle_timeout_ns"`
	PauseWhenIdle bool          `json:"pause_when_idle,omitempty"`
	CallTimeout   time.Duration `json:"call_timeout_ns,omitempty"`
	MaxAwake      time.Duration `json:"max_awake_ns,omitempty"`
	Deadline      Deadline      `json:"deadline,omitzero"`
	Egress
	Defaults        Defaults          `json:"defaults,omitzero"`
	Harness         []string          `json:"harness,omitempty"`
	HarnessDefaults Defaults          `json:"harness_defaults,omitzero"`
	Labels          map[string]string `json:"labels,omitempty"`

	// Move is the ID of the move that gave the session its image, while the guest may have yet to settle that move on the disk.
	Move string `json:"move,omitempty"`

	// Volume is set once the session has asked for checkpoints. From then on, its disk may keep its files in a btrfs volume.
	Volume bool `json:"volume,omitempty"`
	// Converted is set once a guest has said that the disk has that volume. Until then, a boot may take long to make it.
	Converted bool `json:"converted,omitempty"`

	// NewDisk is set while the disk that belongs to this record may have yet to take the old one's name. See [Dir.CommitDisk].
	NewDisk bool `json:"new_disk,omitempty"`

	// The ID of the request that created the session or snapshot, and the IDs of its latest updates.
	CreateRequest  string   `json:"create_request,omitempty"`
	UpdateRequests []string `json:"update_requests,omitempty"`
}

// HasContainers reports whether the session's tenant can run containers.
func (s Session) HasContainers() bool { return s.Containers != nil && *s.Containers }

// A Deadline is when a session's work ends. The zero Deadline never comes.
type Deadline struct {
	Time   time.Time `json:"time,omitzero"`
	Remove bool      `json:"remove,omitempty"` // the session is removed then, and not merely paused or put to sleep
}

// Removal returns when the session is to be removed, or the zero time if never.
func (d Deadline) Removal() time.Time {
	if !d.Remove {
		return time.Time{}
	}
	return d.Time
}

// Defaults are the variables, user and directory with which programs start.
type Defaults struct {
	Env  []string `json:"env,omitempty"`
	User string   `json:"user,omitempty"`
	Dir  string   `json:"dir,omitempty"`
}

// Equal reports whether two Defaults are the same.
func (d Defaults) Equal(other Defaults) bool {
	return d.User == other.User && d.Dir == other.Dir && slices.Equal(d.Env, other.Env)
}

// IsZero reports whether nothing is set.
func (d Defaults) IsZero() bool { return d.Equal(Defaults{}) }

// A Dir is the directory of a session or of a snapshot.
type Dir struct {
	fs   FS
	path string
}

// Path returns the directory's path.
func (d Dir) Path() string { return d.path }

func (d Dir) join(name string) string { return filepath.Join(d.path, name) }

// Exists reports whether the directory exists, even if its contents are damaged.
func (d Dir) Exists() (bool, error) { return d.isDir(d.path) }

// IsGone reports whether the directory is known not to exist.
func (d Dir) IsGone() bool {
	exists, err := d.Exists()
	return !exists && err == nil
}

func (d Dir) isDir(path string) (bool, error) {
	info, err := d.fs.Stat(path)
	if IsTransient(err) {
		return false, err
	}
	return err == nil && info.IsDir(), nil
}

// VM returns the path of the directory in which the session's VM keeps its sockets and its record.
func (d Dir) VM() string { return localPath(d.fs, d.join("vm")) }

// CreateVMDir creates the VM's directory, unless it exists.
func (d Dir) CreateVMDir() error { return ensureDir(d.fs, d.VM()) }

// RemoveVMDir removes the directory of a VM that did not start. If that fails, the next start removes it.
func (d Dir) RemoveVMDir() { _ = d.fs.RemoveAll(d.VM()) }

// MarkThrowaway marks a scratch directory as that of a throwaway session. No copy of the session gets the mark.
func (d Dir) MarkThrowaway() error { return d.fs.WriteFile(d.join("throwaway"), nil) }

// IsThrowaway reports whether the directory is known to have that mark.
func (d Dir) IsThrowaway() bool {
	_, err := d.fs.Stat(d.join("throwaway"))
	return err == nil
}

// ThrowawayUsed returns when a throwaway session was made, or the time that was last given to SetThrowawayUsed.
func (d Dir) ThrowawayUsed() (time.Time, error) {
	info, err := d.fs.Stat(d.join("throwaway"))
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// SetThrowawayUsed does nothing to a session that is not throwaway.
func (d Dir) SetThrowawayUsed(at time.Time) { _ = os.Chtimes(d.join("throwaway"), at, at) }

// SessionFile returns the path of session.json.
func (d Dir) SessionFile() string { return d.join("session.json") }

// Load reads session.json.
func (d Dir) Load() (session Session, _ error) {
	const cure = "remove the session"
	if err := readRecord(d.fs, d.SessionFile(), volumeFormat, &session, cure); err != nil {
		return Session{}, err
	}
	if session.Format < 1 || !images.AreDigests(session.Digests()) || session.CPUs < 1 || session.Memory < 1 || session.Disk < 1 {
		return Session{}, errDamaged(d.SessionFile(), "it is missing, or lacks its format, image digest or a size", cure)
	}
	if session.Move != "" && !isID(session.Move) {
		return Session{}, errDamaged(d.SessionFile(), "its move is not an ID", cure)
	}
	if session.ID == "" {
		session.ID = derivedID(filepath.Base(d.path), session.Created)
	}
	return session, nil
}

// An ID is 26 characters of lower-case base32, so it can be part of a host name.
const idLength = 26

func isID(text string) bool {
	return len(text) == idLength && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// NewID returns a random ID.
func NewID() string { return strings.ToLower(rand.Text()[:idLength]) }

// derivedID returns the ID of a record that was stored without one. No other record has the same name and time.
func derivedID(name string, created time.Time) string {
	sum := sha256.Sum256(fmt.Append(nil, "id ", name, " ", created.UnixNano()))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:idLength])
}

// Save replaces session.json.
func (d Dir) Save(session Session) error {
	switch {
	case session.Volume || session.NewDisk:
		session.Format = volumeFormat
	case session.Move != "":
		session.Format = movingFormat
	default:
		session.Format = sessionFormat
	}
	return writeJSON(d.fs, d.SessionFile(), session)
}
