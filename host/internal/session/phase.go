//go:build linux

package session

import (
	"fmt"
	"slices"
)

// A phase is a session's place in its lifecycle.
type phase string

const (
	// In these phases, the session has no VM.
	asleep   phase = "asleep"   // it is only a disk
	paused   phase = "paused"   // it is a disk and saved memory
	removing phase = "removing" // its directory is being deleted
	removed  phase = "removed"  // it no longer exists

	// In this phase the host has closed. The VM runs on, for the next host to adopt, but this Session no longer controls it.
	leftRunning phase = "left running"

	// In these phases, the session has a VM. Only an awake VM serves requests, but the API calls them all "awake".
	booting    phase = "booting"    // the VM is starting from the disk
	restoring  phase = "restoring"  // the VM is starting from saved memory
	adopting   phase = "adopting"   // an earlier host left the VM running, and this host is contacting it
	recovering phase = "recovering" // the VM only replays the disk's journal after a crash, so that the disk can be copied
	moving     phase = "moving"     // the VM only gives the disk the files of another image
	awake      phase = "awake"
	saving     phase = "saving"   // the VM is frozen while its memory is saved, for a pause or a copy
	stopping   phase = "stopping" // the VM is shutting down, or has been killed
)

// transitions lists the phases that can follow each phase.
//
// Only the holder of the lifecycle lock changes the phase, with two exceptions. Anyone can move from awake to
// stopping, since a VM can die at any time. And only the VM's monitor moves on from stopping, once the VM has gone.
var transitions = map[phase][]phase{
	asleep:     {booting, adopting, recovering, moving, paused, removing},
	paused:     {restoring, asleep, removing},
	booting:    {awake, stopping},
	restoring:  {awake, stopping},
	adopting:   {awake, stopping},
	recovering: {stopping},
	moving:     {stopping},
	awake:      {saving, stopping},
	saving:     {awake, stopping},
	stopping:   {asleep, paused, leftRunning},
	removing:   {removed, asleep, paused},
}

// enter changes the phase, and wakes everyone who waits for a change. The caller holds s.mu.
func (s *Session) enter(next phase) {
	if !slices.Contains(transitions[s.phase], next) {
		panic(fmt.Sprintf("session %s can't go from %s to %s", s.name, s.phase, next))
	}
	s.phase = next
	s.updateIdle()
	s.mu.Broadcast()
}

// isIn reports whether the session is in a phase. The caller does not hold s.mu.
func (s *Session) isIn(p phase) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.phase == p
}
