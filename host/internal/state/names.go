//go:build linux

package state

// Names lists the sessions and snapshots in the directory that [Locate] finds, even if a host has it open.
// It leaves out whatever it can't read.
func Names(named string) (sessions, snapshots []string) {
	dir, err := Locate(named)
	if err != nil {
		return nil, nil
	}
	allSessions, allSnapshots := collectionsIn(OS, dir)
	sessions, _ = allSessions.Names()
	snapshots, _ = allSnapshots.Names()
	return sessions, snapshots
}
