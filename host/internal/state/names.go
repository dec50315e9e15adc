//go:build linux

package state

// Names glances at the directory that [Locate] finds, whoever has it open. It leaves out what it can't read.
func Names(named string) (sessions, snapshots []string) {
	dir, err := Locate(named)
	if err != nil {
		return nil, nil
	}
	sessionShelf, snapshotShelf := shelvesIn(dir)
	sessions, _ = sessionShelf.Names()
	snapshots, _ = snapshotShelf.Names()
	return sessions, snapshots
}
