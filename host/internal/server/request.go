//go:build linux

package server

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A request is what the gate knows about one RPC. Handlers get it from their context, and learn
// their project and their session only from it. It is not safe for concurrent use.
type request struct {
	caller
	method  string
	rule    rule
	client  string        // the address of the client that the operator acts for, if any
	slot    *slot         // nil for the operator
	delay   time.Duration // how long the RPC must wait, to keep to its key's rate
	name    string        // of the session that the RPC is about, if any
	id      string        // if set, the ID that the session must have
	options session.AcquireOptions

	cut      func() // breaks the RPC's stream; nil outside a fleet
	opened   *session.Session
	release  func()
	accepted bool // the host has passed the RPC to a guest, or has begun to answer it

	// An RPC with IfAwake is only a try until its session proves to be awake. A try that is refused as interrupted is
	// not logged, because the client wakes the session and asks again.
	trying    bool
	logChange func() // if set, writes the line that was held back during the try
}

// endTry makes the RPC one that is logged.
func (r *request) endTry() {
	if !r.trying {
		return
	}
	r.trying = false
	if r.logChange != nil {
		r.logChange()
	}
}

type requestKey struct{}

func requestOf(ctx context.Context) *request { return ctx.Value(requestKey{}).(*request) }

func projectOf(ctx context.Context) *engine.Project { return requestOf(ctx).project }

func newRequest(method string, c caller, rule rule, header metadata.MD) *request {
	r := &request{caller: c, method: method, rule: rule, id: lastValue(header, protocol.SessionIDHeader), release: func() {}}
	if rule.toGuest {
		r.name = lastValue(header, protocol.SessionHeader)
		boot, ifAwake := strings.CutPrefix(lastValue(header, protocol.BootHeader), protocol.IfAwake)
		r.trying = ifAwake
		r.options = session.AcquireOptions{
			Boot:         boot,
			IfAwake:      ifAwake,
			NoResume:     lastValue(header, protocol.NoResumeHeader) == "1",
			Continuation: lastValue(header, protocol.ContinuationHeader) == "1" || rule.continuation,
		}
	}
	return r
}

var errNotRouted = errkind.Invalid.Errorf("the request names no session; send its name in the header %q", protocol.SessionHeader)

// sessionOf returns the session that an RPC is about. It stays open until the RPC ends.
func sessionOf(ctx context.Context) (*session.Session, error) {
	r := requestOf(ctx)
	if r.opened == nil {
		if r.rule.toGuest && r.name == "" {
			return nil, errNotRouted
		}
		if err := r.checkSessionName(r.name); err != nil {
			return nil, err
		}
		open := r.project.Session
		if r.rule.needs == PrefersOwner {
			open = r.project.View
		}
		s, release, err := open(ctx, r.name)
		if err != nil {
			return nil, err
		}
		r.opened, r.release = s, release
	}
	if !r.seesSession(r.opened.ID()) {
		return nil, session.ErrNotFound
	}
	r.project.Touch(r.name)
	return r.opened, r.opened.CheckID(r.id)
}

// explain replaces the error of an RPC whose key has ended, which is most likely only that the RPC was canceled.
func (r *request) explain(err error) error {
	if err == nil || r.key == nil {
		return err
	}
	return cmp.Or(r.key.Err(), err)
}
