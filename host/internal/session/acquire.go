//go:build linux

package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/tasks"
	"github.com/waxvm/waxvm/proto/errkind"
)

// AcquireOptions say which VM a request can use.
type AcquireOptions struct {
	// Boot, if set, is the only boot that will do. Once that boot has ended, the error is of the kind Interrupted.
	Boot string
	// IfAwake makes the request new work that never waits. Unless the session is awake, the error is of the kind Interrupted.
	IfAwake bool
	// NoResume makes the request wait while the session is paused, until another request resumes it.
	// A session that is asleep is still booted.
	NoResume bool
	// Continuation marks the request as part of work that has begun, which a draining host still accepts.
	// Boot and NoResume imply it.
	Continuation bool
}

func (o AcquireOptions) isNewWork() bool { return o.IfAwake || o == AcquireOptions{} }

// A Use is one request's hold on an awake VM. While any Use is unreleased, the session does not count as idle.
// A Use does not keep the VM from being paused or stopped on request, or from crashing.
type Use struct {
	session *Session
	vm      *activeVM
	release sync.Once
}

// Conn returns the connection to the guest's init.
func (u *Use) Conn() grpc.ClientConnInterface { return u.vm.Conn() }

// Boot returns the ID of the VM's boot.
func (u *Use) Boot() string { return u.vm.Describe().Boot.ID }

// WaitIfVMExited reports whether the VM has exited. If so, it first waits for the session to notice,
// so that the next Acquire does not return the same VM. It can be called after Release.
func (u *Use) WaitIfVMExited() bool {
	if !u.vm.Closed() {
		return false
	}
	<-u.vm.gone
	return true
}

// Release ends the Use. Calling it again does nothing.
func (u *Use) Release() {
	u.release.Do(func() {
		u.session.mu.Lock()
		defer u.session.mu.Unlock()
		u.session.endUse()
	})
}

// Acquire returns a Use of the session's VM. It boots or resumes the session if need be.
func (s *Session) Acquire(ctx context.Context, options AcquireOptions) (*Use, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if options.isNewWork() && s.env.Draining.Err() != nil {
		return nil, admission.ErrDraining
	}
	s.users++
	s.updateIdle()
	err := s.waitUntilAwake(ctx, options)
	if err == nil && options.isNewWork() && !s.record.Defaults.IsZero() && !s.vm.TakesDefaults() {
		err = errOldInit
	}
	if err != nil {
		s.endUse()
		return nil, err
	}
	return &Use{session: s, vm: s.vm}, nil
}

var errOldInit = hosterr.OlderGuest("apply default variables, a user or a directory; put the session to sleep, and try again")

// endUse needs s.mu.
func (s *Session) endUse() {
	s.users--
	s.lastUsed = time.Now()
	s.updateIdle()
	if s.users == 0 {
		s.mu.Broadcast()
	}
}

var errNoCapacity = errkind.NoCapacity.Errorf("the host is full, or the project has all its memory in use, and no session came free in time; " +
	"try again, allow longer, or raise the limits")

// waitUntilAwake looks at the session after each change, and starts a wake or joins one when that is what it needs.
// The caller holds s.mu.
func (s *Session) waitUntilAwake(ctx context.Context, options AcquireOptions) error {
	var joined *wakeAttempt
	defer func() { joined.leave() }()
	waitCtx, cancel := admission.ShortlyBeforeDeadline(ctx)
	defer cancel()
	for {
		switch { // the first case that matches decides
		case s.env.Tasks.Err() != nil:
			return tasks.ErrClosed
		case options.IfAwake && (s.phase != awake || options.Boot != s.boot):
			return errkind.Interrupted.Errorf("the session is not awake in that boot")
		case options.Boot != "" && options.Boot != s.boot:
			return errkind.Interrupted.Errorf("%v", s.bootEnded)
		case s.phase == awake:
			return nil
		case s.phase == removed:
			return ErrNotFound
		case joined != nil && joined.err != nil:
			return joined.err
		case joined != nil && !joined.done:
			// Keep waiting for the attempt.
		case options.NoResume && s.boot != "":
			// The boot is paused, or is being saved or started. Wait for another request to make it awake.
		default:
			joined = s.joinWake()
		}
		if s.mu.Wait(waitCtx) == nil {
			continue
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if s.queued != nil {
			return errNoCapacity
		}
		waitCtx = ctx // the session is not queued, so wait until the real deadline
	}
}

// A wakeAttempt is one attempt to boot or restore a session. All the requests that need it share it, and its error.
// Its fields are guarded by the session's mutex.
type wakeAttempt struct {
	cancelStart context.CancelCauseFunc // ends the attempt at any point
	leaveQueue  context.CancelCauseFunc // ends the attempt only if it has not been admitted yet
	waiters     int
	done        bool
	err         error // if it is nil although the session is not awake, the waiters make another attempt
}

// joinWake returns the attempt that is in progress, and starts one if there is none. The caller holds s.mu.
func (s *Session) joinWake() *wakeAttempt {
	if s.wake == nil {
		ctx, cancelStart := context.WithCancelCause(s.env.Tasks.Context())
		queueCtx, leaveQueue := context.WithCancelCause(ctx)
		attempt := &wakeAttempt{cancelStart: cancelStart, leaveQueue: leaveQueue}
		s.wake = attempt
		release := s.entry.Retain()
		s.env.Tasks.Go(func() {
			defer release()
			defer cancelStart(nil)
			err := s.withLock(queueCtx, func() error { return s.wakeUp(ctx, queueCtx) })
			s.finishWake(attempt, err)
		})
	}
	s.wake.waiters++
	return s.wake
}

func (s *Session) finishWake(attempt *wakeAttempt, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(err, errLeftQueue) {
		attempt.err = err
	}
	attempt.done = true
	s.wake = nil
	s.mu.Broadcast()
}

// leave takes a waiter off the attempt, which may be nil. An attempt without waiters leaves the queue,
// but a VM that is starting already carries on.
func (w *wakeAttempt) leave() {
	if w == nil {
		return
	}
	w.waiters--
	if w.waiters == 0 {
		w.leaveQueue(errLeftQueue)
	}
}
