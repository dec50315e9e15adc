//go:build linux

// Package session is the state machine of one session. It boots, restores, pauses, stops and removes
// the session's VM, and lends that VM to requests.
//
// Start reading at phase.go, which lists the phases and their legal transitions. Then:
//
//	acquire.go  a request asks for the VM, and waits for a wake if need be
//	lock.go     the lifecycle lock, which lets one change happen at a time
//	start.go    asleep or paused to awake
//	resume.go   a start from saved memory
//	boot.go     a start from the disk
//	blank.go    a boot that starts in a blank VM
//	save.go     awake to paused
//	stop.go     to asleep, or to removed
//	move.go     to another image
//	restore.go  to a snapshot's files
//	idle.go     pausing or stopping a VM that is not in use
//	limits.go   ending a VM or a session when its time is up
//	monitor.go  the goroutine that watches a VM until it has gone
//
// A boot is one life of a guest's kernel, from its start on the session's disk until the session sleeps or crashes.
// A VM is one VMM process. A boot that is paused and restored runs in several VMs, one after another.
package session

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/activity"
	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/blank"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/egressrelay"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/quota"
	"github.com/waxvm/waxvm/host/internal/scratchvm"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/tasks"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// ErrNotFound is the error for a name that no session has.
var ErrNotFound = errkind.NotFound.Errorf("no such session; check the name, or create it")

// Env is what all the sessions of a project share.
type Env struct {
	Project      string
	Quota        *quota.Quota
	Store        *state.Store
	Specs        spec.Resolver
	Driver       instance.Driver
	BootImage    string // the path of the image that holds the init
	Blanks       *blank.Source
	SaveBlanks   bool // boots start from saved blank VMs
	Warm         *blank.Pool
	ScratchVMs   scratchvm.Runner
	MemoryBudget *admission.Memory
	DiskBudget   *admission.Disk
	Gateway      outbound.Gateway
	GatewayDir   string
	Emit         func(events.Event)                  // must not block
	OnRemove     func(id string, totals state.Usage) // is called once a session is gone
	Logger       *slog.Logger
	Tasks        *tasks.Group
	Draining     context.Context // ends when the host starts to drain

	// ScheduleRemoval has [Session.RemoveIfDue] called at a time, in place of any earlier time. The zero time means never.
	ScheduleRemoval func(name string, at time.Time)

	// host.Config documents these. Timeout is its BootTimeout.
	Throwaway     bool
	Timeout       instance.Timeout
	SleepGrace    time.Duration
	OrphanTimeout time.Duration

	VMs atomic.Int32 // the number of sessions that have a VM
}

// An Entry is a session's place in the host's registry. The registry forgets a session that nothing retains.
type Entry interface {
	// Retain keeps the session in the registry until release is called.
	Retain() (release func())
	// Delete takes a removed session out of the registry.
	Delete()
}

// A Session manages one stored session, and its VM if it has one. It is safe for concurrent use.
type Session struct {
	env      *Env
	entry    Entry // nil for a view; see Open
	name     string
	dir      state.Dir
	logger   *slog.Logger
	audit    *egressrelay.AuditLog
	activity *activity.Log
	usage    *usageCounter

	lifecycle   chan struct{} // the lifecycle lock: see withLock
	diskReaders []diskReader  // guarded by the lifecycle lock
	lastPause   outcome       // likewise
	lastChange  outcome       // likewise; see changeOnce

	mu     cond.Mutex // guards the rest, and is never held while waiting for a guest or flushing a file
	phase  phase
	vm     *activeVM     // nil in the phases that have no VM
	id     string        // empty until the record could be read
	record state.Session // as it was when the VM started, or at the last update since

	boot      string // the ID of the boot that is running or saved; empty if there is none
	bootEnded error  // why the last boot ended
	crash     string // how the previous VM crashed, if it did

	wake      *wakeAttempt // nil unless an attempt is in progress
	queued    *queuedStart // nil unless the lock's holder waits for admission
	lockUsers int          // the lifecycle lock's holder, and those who wait for it
	users     int          // the callers of Acquire that have not yet released the VM, or still wait for it
	lastUsed  time.Time
}

// An outcome is how a request ended, for a client that has lost the answer and sends the request again.
type outcome struct {
	requestID string
	err       error
}

// Open returns the Session for a directory in the store. It is asleep or paused; see [Session.Adopt].
// A damaged session opens too, so that it can be described and removed.
//
// Without an entry, the Session is only a view of the directory. It can be described and its logs can be read, whichever node has it.
func Open(env *Env, name string, entry Entry) (*Session, error) {
	s := &Session{
		env: env, entry: entry, name: name, dir: env.Store.Sessions.Dir(name), logger: env.Logger.With("session", name),
		lifecycle: make(chan struct{}, 1), phase: asleep, bootEnded: errBootForgotten,
	}
	s.audit = &egressrelay.AuditLog{Dir: s.dir, Logger: s.logger}
	s.activity = &activity.Log{Dir: s.dir, Logger: s.logger}
	exists, err := s.dir.Exists()
	if !exists {
		return nil, cmp.Or(err, ErrNotFound)
	}
	if s.usage, err = loadUsage(s.dir); err != nil {
		return nil, err
	}
	if _, err := s.load(); vmm.IsShortage(err) {
		return nil, err
	}
	s.crash = s.dir.Crash()
	if err := s.enterPausedIfSaved(); vmm.IsShortage(err) {
		return nil, err
	}
	return s, nil
}

// enterPausedIfSaved moves a sleeping session to paused if its directory has saved memory. Whoever is about to rely on
// the phase calls it again, since Open may have failed to read the directory, or a backup may have been restored to it.
func (s *Session) enterPausedIfSaved() error {
	hasMemory, err := s.dir.HasMemory()
	if !hasMemory || !s.isIn(asleep) {
		return err
	}
	memory, err := s.dir.Memory()
	if vmm.IsShortage(err) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.boot = cmp.Or(memory.Boot.ID, "unknown") // the next wake reads the memory again, and drops it if it is unusable
	s.crash = ""
	s.enter(paused)
	return nil
}

// load reads the session's record from disk.
func (s *Session) load() (state.Session, error) {
	record, err := s.dir.Load()
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.id = record.ID
	}
	return record, err
}

// loadSettled is load for a caller that is about to use the disk. It completes a restore that was cut short after its commit.
// The caller holds the lifecycle lock.
func (s *Session) loadSettled() (state.Session, error) {
	record, err := s.load()
	if err != nil {
		return record, err
	}
	return s.dir.SettleDisk(record)
}

// Name returns the session's name.
func (s *Session) Name() string { return s.name }

// ID returns the session's ID, or "" if its record has not been readable.
func (s *Session) ID() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id
}

// CheckID returns an error if the session is known to have another ID. An empty id matches any session.
func (s *Session) CheckID(id string) error {
	if id == "" || id == s.ID() {
		return nil
	}
	record, err := s.load()
	if state.IsTransient(err) {
		return err
	}
	if err == nil && record.ID != id {
		return errkind.NotFound.Errorf("the session has been removed, and another has its name now")
	}
	return nil
}

// emit publishes an event. The caller holds s.mu.
func (s *Session) emit(kind events.Kind, reason string, took time.Duration) {
	s.env.Emit(events.Event{Project: s.env.Project, Session: s.name, SessionID: s.id, Kind: kind, Reason: reason, Time: time.Now(), Took: took})
}

// warn logs an error that no caller will hear of. It does nothing if err is nil.
func (s *Session) warn(err error) {
	if err != nil {
		s.logger.Warn(err.Error())
	}
}
