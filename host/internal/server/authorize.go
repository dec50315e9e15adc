//go:build linux

package server

import (
	"path"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/keys"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// This file makes every decision about what a caller may call and see. A handler reaches sessions, snapshots and
// images only through the caller's project. What a key may put in a spec is up to package spec.

// A role is a kind of caller. Each role may call all that the later ones may.
type role int

const (
	operator   role = iota // the zero value, so a rule that names no role admits no key
	projectKey             // a key for a whole project
	sessionKey             // a key for one session
	anyone
)

// A caller is who has made a request.
type caller struct {
	role    role
	key     *keys.Key       // nil unless the caller has one
	project *engine.Project // nil for anyone
	// everywhere is set for an operator who has named no project. That operator acts in the default project,
	// except that GetLoad and VisitPreview then cover all projects.
	everywhere bool
}

var errNoKey = errkind.Unauthenticated.Errorf(`the request has no key; set WAXVM_KEY, or send the header "authorization: Bearer KEY"`)

// authorize identifies the caller of a method, and returns the method's rule if the caller may call it.
func (g gate) authorize(method string, header metadata.MD) (caller, rule, error) {
	r, unknown := ruleFor(method)
	if r.who == anyone {
		return caller{role: anyone}, r, nil
	}
	c, err := g.identify(header)
	switch {
	case err != nil:
		return c, r, err
	case unknown != nil:
		return c, r, unknown
	case c.role > r.who && r.who == operator:
		return c, r, errkind.Permission.Errorf("only the operator may call %s, through the host's Unix socket", path.Base(method))
	case c.role > r.who:
		return c, r, errkind.Permission.Errorf("a session's key may not call %s; that takes a key for the whole project", path.Base(method))
	}
	return c, r, nil
}

func (g gate) identify(header metadata.MD) (c caller, err error) {
	named := lastValue(header, protocol.ProjectHeader)
	if g.clients != network && header.Get(protocol.ActAsHeader) == nil {
		c = caller{role: operator, everywhere: named == ""}
		if c.everywhere {
			named = protocol.DefaultProject
		}
		c.project, err = g.engine.Project(named)
		return c, err
	}

	c.role = anyone
	if c.key, err = g.keyOf(header); err != nil {
		return c, err
	}
	if named != "" && named != c.key.Project {
		return c, engine.ErrNoProject(named)
	}
	if c.project, err = g.engine.Project(c.key.Project); err != nil {
		return c, err
	}
	if c.project.Problem() != nil {
		return c, errkind.Damaged.Errorf("the project's limits can't be read; ask the operator to run `waxvm project ls`")
	}
	c.role = projectKey
	if c.key.Session != "" {
		c.role = sessionKey
	}
	return c, nil
}

// keyOf returns the key that a client on the network has shown, or that the operator acts for.
func (g gate) keyOf(header metadata.MD) (*keys.Key, error) {
	if g.clients != network {
		return g.engine.Keys.ByHash(lastValue(header, protocol.ActAsHeader))
	}
	scheme, shown, _ := strings.Cut(lastValue(header, protocol.KeyHeader), " ")
	if !strings.EqualFold(scheme+" ", protocol.KeyScheme) {
		return nil, errNoKey
	}
	return g.engine.Keys.Authenticate(shown)
}

func lastValue(header metadata.MD, key string) string {
	if values := header.Get(key); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// seesProject reports whether a project exists for the caller.
func (c caller) seesProject(name string) bool { return c.role == operator || name == c.project.Name() }

// seesPreviewsOf reports whether the caller may serve a project's previews.
func (c caller) seesPreviewsOf(project string) bool {
	return c.everywhere || project == c.project.Name()
}

// seesSession reports whether a session of the caller's project exists for the caller.
func (c caller) seesSession(id string) bool {
	return c.role < sessionKey || id != "" && id == c.key.SessionID
}

// checkSessionName refuses a name without looking at the session, so that the answer can't depend on that session.
func (c caller) checkSessionName(name string) error {
	if c.role == sessionKey && name != c.key.Session {
		return session.ErrNotFound
	}
	return nil
}

// redact removes from a session's description what only the operator may know.
// The gaps between process IDs would show how much other projects do.
func (c caller) redact(info *pb.Session) {
	if c.role != operator && info.GetMachine() != nil {
		info.Machine.Pid = 0
	}
}

// author returns the caller as the rules of a spec know it.
func (c caller) author() spec.Author {
	if c.role == operator {
		return spec.Operator
	}
	return spec.Key
}
