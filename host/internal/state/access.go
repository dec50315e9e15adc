//go:build linux

package state

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"
)

// This file stores who may reach the host over the network: keys, and previews.

const (
	keysFormat     = 1
	previewsFormat = 1
)

// A Key is one entry of keys.json. The key itself is not stored.
type Key struct {
	Name      string    `json:"name"`
	Hash      string    `json:"sha256"`
	Project   string    `json:"project"`
	Session   string    `json:"session,omitempty"`
	SessionID string    `json:"session_id,omitempty"`
	Created   time.Time `json:"created"`
	Expires   time.Time `json:"expires,omitzero"`
}

type keysFile struct {
	Format int   `json:"format"`
	Keys   []Key `json:"keys"`
}

// Keys reads keys.json.
func (s *Store) Keys() ([]Key, error) {
	var file keysFile
	if err := readRecord(s.fs, s.root().join("keys.json"), keysFormat, &file, "delete it to revoke every key"); err != nil {
		return nil, err
	}
	return file.Keys, nil
}

// SaveKeys replaces keys.json.
func (s *Store) SaveKeys(keys []Key) error {
	return writeJSON(s.fs, s.root().join("keys.json"), keysFile{keysFormat, keys})
}

// Previews is the contents of previews/ID.json: the previews of the session with that ID.
type Previews struct {
	Format  int                `json:"format"`
	Project string             `json:"project"`
	Session string             `json:"session"`
	Ports   map[uint16]Preview `json:"ports"`
}

// A Preview says who may visit one port.
type Preview struct {
	Secret []byte `json:"secret"` // signs the port's tokens
	Public bool   `json:"public,omitempty"`
	ByKey  bool   `json:"by_key,omitempty"` // a key made it public, so it is public only while its project allows that

	Except []uint32 `json:"except,omitempty"` // the ports that a preview of all ports leaves out
}

func (s *Store) previewsFile(sessionID string) string {
	return filepath.Join(s.dir, "previews", sessionID+".json")
}

// Previews reads the previews of a session. If it has none, or if the text is no ID, the record is zero.
func (s *Store) Previews(sessionID string) (record Previews, _ error) {
	if !isID(sessionID) {
		return record, nil
	}
	if err := readRecord(s.fs, s.previewsFile(sessionID), previewsFormat, &record, "delete it to revoke the session's previews"); err != nil {
		return Previews{}, err
	}
	return record, nil
}

// SavePreviews replaces the previews of a session.
func (s *Store) SavePreviews(sessionID string, record Previews) error {
	if !isID(sessionID) {
		return errors.New("the session's ID can't be part of a host name; fork the session to get a new ID")
	}
	path := s.previewsFile(sessionID)
	if err := ensureDir(s.fs, filepath.Dir(path)); err != nil {
		return err
	}
	record.Format = previewsFormat
	return errors.Join(writeJSON(s.fs, path, record), s.fs.Sync(s.dir))
}

// RemovePreviews deletes the previews of a session that has been removed.
func (s *Store) RemovePreviews(sessionID string) error {
	if _, err := s.fs.Stat(s.previewsFile(sessionID)); !isID(sessionID) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.fs.RemoveAll(s.previewsFile(sessionID))
}
