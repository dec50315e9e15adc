//go:build linux

package state

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
)

// Previewed returns the IDs of the sessions that have a record of [Previews], in all projects.
func (s *Store) Previewed() (sessionIDs []string, _ error) {
	entries, err := s.fs.ReadDir(filepath.Dir(s.previewsFile("")))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if id, isRecord := strings.CutSuffix(entry.Name(), ".json"); isRecord && isID(id) {
			sessionIDs = append(sessionIDs, id)
		}
	}
	return sessionIDs, err
}
