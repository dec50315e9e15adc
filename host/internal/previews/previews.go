//go:build linux

// Package previews decides who may visit a guest's port over HTTP. Package previewproxy carries the visits.
//
// A token is not stored. It holds its time of expiry and the ID of the key that made it, and is signed with a
// secret of its port. So a port can have any number of tokens, and deleting the secret revokes them all.
package previews

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/keys"
	"github.com/waxvm/waxvm/host/internal/previewurl"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

const (
	defaultLifetime = 24 * time.Hour
	maxLifetime     = 30 * 24 * time.Hour
	maxPorts        = 64 // of one session
	maxExceptions   = 16
)

// ErrRefused is the error for a visitor who may not enter. It doesn't say whether the preview exists.
var ErrRefused = errkind.Permission.Errorf("this preview needs a token that works; get a new link with `waxvm preview`")

// AllPorts stands in a Request for every port of the session.
const AllPorts = 0

// A Target is one port of one session.
type Target struct {
	SessionID string
	Port      uint16
}

// A Service keeps the previews of a host.
type Service struct {
	store        *state.Store
	keys         *keys.Ring
	allowsPublic func(project string) bool

	changing cond.SlowLock // is held while a record is changed

	mu     sync.Mutex
	visits map[*Visit]bool
}

// New returns the service of a host. The function reports whether a project's keys may make previews public.
func New(store *state.Store, ring *keys.Ring, allowsPublic func(project string) bool) *Service {
	return &Service{store: store, keys: ring, allowsPublic: allowsPublic, visits: map[*Visit]bool{}}
}

// A Request asks for access to a port.
type Request struct {
	Target
	Project, Session string
	Key              *keys.Key // nil for the operator
	Public           bool
	Lifetime         time.Duration // of the token; zero for the default
	Except           []uint32      // for AllPorts, the ports to leave out
}

// Create opens a port to visitors. Unless the request is for a public preview, it returns a token and the time at which that expires.
func (s *Service) Create(r Request) (token string, expires time.Time, _ error) {
	switch {
	case r.Lifetime < 0 || r.Lifetime > maxLifetime:
		return "", expires, errkind.Invalid.Errorf("a preview's token can last for up to 30 days")
	case len(r.Except) > maxExceptions || len(r.Except) > 0 && r.Port != AllPorts:
		return "", expires, errkind.Invalid.Errorf("only a preview of all ports can leave some out, and then up to %d", maxExceptions)
	case r.Public && r.Lifetime != 0:
		return "", expires, errkind.Invalid.Errorf("a public preview has no token to expire; revoke it when you are done")
	case r.Public && r.Key != nil && !s.allowsPublic(r.Project):
		return "", expires, errkind.Permission.Errorf(
			"the project may not make previews public; use a token, or ask the operator for `waxvm project update --public-previews`")
	}
	preview, err := s.open(r)
	if err != nil || r.Public {
		return "", expires, err
	}
	expires = time.Now().Add(cmp.Or(r.Lifetime, defaultLifetime) + time.Second - 1).Truncate(time.Second)
	var keyID string
	if r.Key != nil {
		keyID = r.Key.ID()
		if !r.Key.Expires.IsZero() && r.Key.Expires.Before(expires) {
			expires = r.Key.Expires.Truncate(time.Second)
		}
	}
	return sign(preview.Secret, expires, keyID), expires, nil
}

// open stores what a request changes about its port, and returns the port's preview.
func (s *Service) open(r Request) (state.Preview, error) {
	defer s.changing.Lock()()
	record, err := s.store.Previews(r.SessionID)
	preview, exists := record.Ports[r.Port]
	switch {
	case err != nil, exists && !r.Public && slices.Equal(preview.Except, r.Except):
		return preview, err
	case !exists && len(record.Ports) >= maxPorts:
		return preview, errkind.Exhausted.Errorf("%d of the session's ports have previews, which is the limit; revoke some", maxPorts)
	case !exists:
		preview.Secret = []byte(rand.Text())
	}
	preview.Except = r.Except
	if r.Public {
		preview.ByKey = r.Key != nil && (preview.ByKey || !preview.Public)
		preview.Public = true
	}
	if record.Ports == nil {
		record.Ports = map[uint16]state.Preview{}
	}
	record.Project, record.Session, record.Ports[r.Port] = r.Project, r.Session, preview
	return preview, s.store.SavePreviews(r.SessionID, record)
}

// Revoke ends all access to a port, including the visits in progress. That takes any preview of all ports with it.
func (s *Service) Revoke(target Target) error {
	defer s.changing.Lock()()
	record, err := s.store.Previews(target.SessionID)
	_, hasOwn := record.Ports[target.Port]
	_, hasAll := record.Ports[AllPorts]
	defer s.endVisits(func(v *Visit) bool { return v.target == target || hasAll && v.target.SessionID == target.SessionID })
	if !hasOwn && !hasAll {
		return err
	}
	delete(record.Ports, target.Port)
	delete(record.Ports, AllPorts)
	return s.store.SavePreviews(target.SessionID, record)
}

// Forget deletes the previews of a session that has been removed.
func (s *Service) Forget(sessionID string) error {
	defer s.changing.Lock()()
	defer s.endVisits(func(v *Visit) bool { return v.target.SessionID == sessionID })
	return s.store.RemovePreviews(sessionID)
}

// EndPublicVisits ends the visits that depended on a project's being allowed public previews.
func (s *Service) EndPublicVisits(project string) {
	s.endVisits(func(v *Visit) bool { return v.publicBy == project })
}

func (s *Service) endVisits(matches func(*Visit) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for v := range s.visits {
		if matches(v) {
			v.end(ErrRefused)
		}
	}
}

// A Visit is one admitted request to a preview.
type Visit struct {
	Project, Session string
	Token            string // empty if the preview is public
	Expires          time.Time

	target   Target
	publicBy string // the project whose permission keeps the preview public, if any; guarded by the service's mutex
	end      context.CancelCauseFunc
}

// Visit calls serve if a port is public, or if one of the tokens is good. The context that serve gets
// ends, with the cause ErrRefused, when that no longer holds.
func (s *Service) Visit(ctx context.Context, target Target, tokens []string, serve func(context.Context, *Visit) error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	// The visit is listed before it is checked, so that no revocation can come in between.
	v := &Visit{target: target, end: end}
	s.withLock(func() { s.visits[v] = true })
	defer s.withLock(func() { delete(s.visits, v) })

	record, err := s.store.Previews(target.SessionID)
	if state.IsTransient(err) {
		return err
	}
	v.Project, v.Session = record.Project, record.Session
	candidates := []state.Preview{record.Ports[target.Port]} // one that is missing admits nobody
	if all := record.Ports[AllPorts]; !slices.Contains(all.Except, uint32(target.Port)) {
		candidates = append(candidates, all)
	}
	for _, preview := range candidates {
		if preview.Public && preview.ByKey {
			s.withLock(func() { v.publicBy = record.Project })
			preview.Public = s.allowsPublic(record.Project)
		}
		if preview.Public {
			return serve(ctx, v)
		}
	}
	for _, preview := range candidates {
		for _, token := range tokens {
			expires, key, ok := s.verify(preview.Secret, token)
			if !ok {
				continue
			}
			v.Token, v.Expires = token, expires
			defer time.AfterFunc(time.Until(expires), func() { end(ErrRefused) }).Stop()
			if key != nil {
				defer context.AfterFunc(key.Life(), func() { end(ErrRefused) })()
			}
			return serve(ctx, v)
		}
	}
	return ErrRefused
}

func (s *Service) withLock(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// sign returns a token: the prefix, and then EXPIRY-KEY-SIGNATURE in hex.
func sign(secret []byte, expires time.Time, keyID string) string {
	claims := fmt.Sprintf("%s%x-%s", previewurl.TokenPrefix, expires.Unix(), keyID)
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(claims))
	return fmt.Sprintf("%s-%x", claims, mac.Sum(nil)[:16])
}

// verify reports whether a token works now. The key is nil if the operator made the token.
func (s *Service) verify(secret []byte, token string) (expires time.Time, key *keys.Key, ok bool) {
	expiry, rest, _ := strings.Cut(strings.TrimPrefix(token, previewurl.TokenPrefix), "-")
	keyID, _, _ := strings.Cut(rest, "-")
	seconds, _ := strconv.ParseInt(expiry, 16, 64) // a malformed token differs from the one that is signed below
	expires = time.Unix(seconds, 0)
	if len(secret) == 0 || !hmac.Equal([]byte(token), []byte(sign(secret, expires, keyID))) || !time.Now().Before(expires) {
		return expires, nil, false
	}
	if keyID == "" {
		return expires, nil, true
	}
	key = s.keys.ByID(keyID)
	return expires, key, key != nil && key.Err() == nil
}
