//go:build linux

package engine

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/state"
)

// CreateKey stores a key for a project that exists. A key for a session is bound to the session that has the name now.
func (e *Engine) CreateKey(ctx context.Context, key state.Key) error {
	return e.changeSettings(func() error {
		p, err := e.Project(key.Project)
		if err != nil {
			return err
		}
		if key.Session != "" {
			s, release, err := p.View(ctx, key.Session)
			if err != nil {
				return err
			}
			defer release()
			record, err := s.Record()
			if err != nil {
				return err
			}
			key.SessionID = record.ID
		}
		return e.Keys.Add(key)
	})
}

// RemoveKey deletes the key with a name.
func (e *Engine) RemoveKey(name string) error {
	return e.changeSettings(func() error { return e.Keys.Remove(name) })
}

// removeKeysOf must be called within changeSettings.
func (e *Engine) removeKeysOf(project string) error {
	_, err := e.Keys.RemoveFunc(func(key state.Key) bool { return key.Project == project })
	return err
}

func (e *Engine) removeKeysOfSession(id string) error {
	matches := func(key state.Key) bool { return key.SessionID == id }
	if !e.Keys.Any(matches) {
		return nil
	}
	return e.changeSettings(func() error {
		_, err := e.Keys.RemoveFunc(matches)
		return err
	})
}
