package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A sandbox is running for as long as its session has a deadline in the future, and is paused otherwise.
// The host keeps that deadline: it pauses or removes the session then, and lets nothing wake it afterwards.
// The sandbox's metadata are the session's labels.

// settingsLabel is the label that makes a session a sandbox. Its value is the settings, in JSON.
const settingsLabel = "waxvm.e2b"

// The default and the limit of a sandbox's timeout.
const (
	defaultTimeout seconds = 5 * 60
	maxTimeout     seconds = 30 * 24 * 60 * 60
)

const (
	// startLimit is a session's deadline while it starts. The host acts on it only if the daemon has been killed meanwhile.
	startLimit = 15 * time.Minute
	// wakeLimit is how long a resume can wait for the host's memory. The SDKs give up after a minute.
	wakeLimit = 55 * time.Second
)

// settings are what a spec has no field for.
type settings struct {
	ID         string  `json:"id"` // of the session, once that has been launched; a copy has its source's until then
	Template   string  `json:"template"`
	Timeout    seconds `json:"timeout"` // as it was last given
	AutoPause  bool    `json:"auto_pause,omitempty"`
	DropMemory bool    `json:"drop_memory,omitempty"` // an automatic pause keeps only the disk
	AutoResume bool    `json:"auto_resume,omitempty"`
	Public     bool    `json:"public,omitempty"`   // its ports need no token
	Internet   *bool   `json:"internet,omitempty"` // allow_internet_access, as it was given
	DenyAll    bool    `json:"deny_all,omitempty"` // denyOut has every address
	MaskHost   string  `json:"mask,omitempty"`     // the Host header that its servers get
	NewEnv     bool    `json:"new_env,omitempty"`  // it has variables that the processes from its snapshot lack
	Request    string  `json:"request,omitempty"`  // a digest of the request that created it, if that can be repeated
}

func settingsIn(spec host.Spec) (s settings) {
	_ = json.Unmarshal([]byte(spec.Labels[settingsLabel]), &s) // any other session gets settings without an ID
	return s
}

// isSandbox leaves out a session that is being created. It takes in a fork's copy that was never launched, as a paused
// sandbox. That has no deadline, so if the daemon was killed during the fork, only a client can remove it.
func isSandbox(info host.Info) bool {
	s := settingsIn(info.Spec)
	return s.ID != "" && (s.ID == info.ID || info.Spec.Deadline.IsZero() && strings.HasPrefix(info.Name, namePrefix))
}

func (s settings) storeIn(spec *host.Spec) {
	text, _ := json.Marshal(s) // none of its fields can fail
	spec.Labels[settingsLabel] = string(text)
}

// seconds is a timeout, as clients give it.
type seconds int64

func (s seconds) duration() time.Duration { return time.Duration(s) * time.Second }

// checkTimeout returns a timeout that a request may have left out, unless it is under least or over the limit.
func checkTimeout(given *seconds, least seconds) (seconds, error) {
	timeout := *cmp.Or(given, new(defaultTimeout))
	if timeout < least || timeout > maxTimeout {
		return 0, wire.Errorf(http.StatusBadRequest, "this timeout can be from %d to %d seconds; to go on for longer, set it again later", least, maxTimeout)
	}
	return timeout, nil
}

// A sandbox is a session as a request has found it.
type sandbox struct {
	*place
	session *host.Session
	info    host.Info
	settings
}

var errNoSandbox = wire.Errorf(http.StatusNotFound, "the sandbox was not found: it has been killed, or has reached its timeout")

// open describes the sandbox at a place, as h sees it.
func open(ctx context.Context, h *host.Host, at *place) (*sandbox, error) {
	b := &sandbox{place: at}
	var err error
	b.session, b.info, err = h.SessionInfo(ctx, at.name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && (b.info.ID != at.id || hasExpired(b.info.Spec)) {
		return nil, errNoSandbox
	}
	b.settings = settingsIn(b.info.Spec)
	return b, err
}

func isRunning(spec host.Spec) bool { return time.Now().Before(spec.Deadline) }

// hasExpired reports whether the host is about to remove a session.
func hasExpired(spec host.Spec) bool {
	return spec.RemoveAtDeadline && !spec.Deadline.IsZero() && !isRunning(spec)
}

// update changes the session's spec and the settings in it. The function is called again if another update comes in between.
func (b *sandbox) update(ctx context.Context, change func(*host.Spec, *settings)) error {
	return b.session.Update(ctx, func(spec *host.Spec) {
		b.settings = settingsIn(*spec)
		change(spec, &b.settings)
		b.storeIn(spec)
		b.info.Spec = *spec
	})
}

// change calls do with the sandbox as it is now. The changes to one sandbox's state happen one at a time.
// Each finishes even if its client leaves, since it takes several steps.
func (b *sandbox) change(ctx context.Context, do func(context.Context) error) error {
	unlock, err := b.storage.lock(ctx, sandboxSubject(b.id))
	if err != nil {
		return err
	}
	defer unlock()
	if b.info, err = b.session.Info(ctx); errors.Is(err, fs.ErrNotExist) || hasExpired(b.info.Spec) {
		return errNoSandbox
	} else if err != nil {
		return err
	}
	return do(context.WithoutCancel(ctx))
}

// setDeadline makes a sandbox run for a time from now.
func setDeadline(spec *host.Spec, s *settings, timeout seconds) {
	s.Timeout = timeout
	spec.Deadline, spec.RemoveAtDeadline, spec.OnIdle = time.Now().Add(timeout.duration()), !s.AutoPause, pausedState(s.DropMemory)
}

func pausedState(dropMemory bool) host.State {
	if dropMemory {
		return host.Asleep
	}
	return host.Paused
}

// resume wakes a sandbox that is paused, and has it run for a time from then. If the wake fails, it stays paused.
func (b *sandbox) resume(ctx context.Context, timeout seconds) error {
	paused := b.info.Spec.Deadline
	err := b.update(ctx, func(spec *host.Spec, s *settings) {
		s.ID, spec.Deadline, spec.RemoveAtDeadline = b.id, time.Now().Add(startLimit), false
	})
	if err != nil {
		return err
	}
	waking, cancel := context.WithTimeout(ctx, wakeLimit)
	defer cancel()
	if err := b.session.Wake(waking); err != nil {
		return errors.Join(err, b.update(ctx, func(spec *host.Spec, _ *settings) { spec.Deadline = cmp.Or(paused, time.Now()) }))
	}
	return b.update(ctx, func(spec *host.Spec, s *settings) { setDeadline(spec, s, timeout) })
}

// errNotRunning is for a request to the inside of a sandbox. The SDKs look for its status and for the words "was not found".
var errNotRunning = wire.Errorf(http.StatusBadGateway,
	"the sandbox was not found: it has been killed, or has reached its timeout, or it is paused and needs connecting to")

// enter opens a sandbox for a request to its inside, and resumes it if it resumes by itself.
func enter(ctx context.Context, h *host.Host, at *place) (*sandbox, error) {
	b, err := open(ctx, h, at)
	switch {
	case errors.Is(err, errNoSandbox):
		return nil, errNotRunning
	case err != nil || isRunning(b.info.Spec):
		return b, err
	case !b.AutoResume:
		return nil, errNotRunning
	}
	return b, b.change(ctx, func(ctx context.Context) error {
		if isRunning(b.info.Spec) { // another request has resumed it
			return nil
		}
		return b.resume(ctx, max(b.Timeout, defaultTimeout))
	})
}
