//go:build linux

package engine

// Previewed returns the IDs of the sessions that have had a preview. It may have some that have been removed.
func (e *Engine) Previewed() (sessionIDs []string, _ error) { return e.store.Previewed() }

// FindPreviewed returns the project and the name of a session that [Engine.Previewed] lists. For any other ID, both are empty.
func (e *Engine) FindPreviewed(sessionID string) (project, name string, _ error) {
	record, err := e.store.Previews(sessionID)
	return record.Project, record.Session, err
}
