package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// namePrefix starts the name of each sandbox's session.
const namePrefix = "e2b-"

type createOptions struct {
	TemplateID string
	Timeout    *seconds
	size
	Metadata, EnvVars map[string]string

	AutoPause       bool
	AutoPauseMemory *bool
	AutoResume      struct{ Enabled bool }

	AllowInternetAccess *bool `json:"allow_internet_access"`
	Network             struct {
		egressRules
		AllowPublicTraffic, ExposeLocalhostPorts *bool
		MaskRequestHost                          string
	}
	Secure bool // every sandbox is
}

// A size has zeros for the template's own values.
type size struct {
	CPUCount int16
	MemoryMB int32
}

func isFalse(flag *bool) bool { return flag != nil && !*flag }

func create(r request, options createOptions) (reply, error) {
	s, err := options.settings(r.limits)
	if err != nil {
		return reply{}, err
	}
	name := newName()
	if key := r.Header.Get("Idempotency-Key"); key != "" { // a repeat then meets the first attempt's session
		request, _ := json.Marshal(options) // it has just been JSON
		name, s.Request = namePrefix+digest([]byte(key)), digest(request)
	}
	session, err := r.createSession(name, options, s)
	if errors.Is(err, fs.ErrExist) {
		return r.repeatCreate(name, s)
	} else if err != nil {
		return reply{}, err
	}
	granted, err := r.launch(session, s.Timeout)
	return reply{http.StatusCreated, granted}, err
}

// createSession looks the template up again if a new build has taken its name meanwhile, and its old snapshot is gone.
func (r request) createSession(name string, options createOptions, s settings) (*host.Session, error) {
	for tried := ""; ; {
		spec, err := r.specFor(options, s)
		if err != nil {
			return nil, err
		}
		session, err := r.createFromTemplate(name, spec)
		if !errors.Is(err, fs.ErrNotExist) {
			return session, err
		} else if spec.From == "" || spec.From == tried {
			return nil, errNoTemplate(s.Template)
		}
		tried = spec.From
	}
}

// newName returns a name for a session or a snapshot.
func newName() string { return namePrefix + strings.ToLower(rand.Text()[:12]) }

func digest(text []byte) string { return fmt.Sprintf("%.16x", sha256.Sum256(text)) }

func (o createOptions) settings(limits host.Limits) (s settings, err error) {
	s = settings{
		Template: templateName(cmp.Or(o.TemplateID, baseTemplate)), AutoPause: o.AutoPause, DropMemory: isFalse(o.AutoPauseMemory), AutoResume: o.AutoResume.Enabled,
		Public: *cmp.Or(o.Network.AllowPublicTraffic, &limits.PublicPreviews), MaskHost: o.Network.MaskRequestHost,
	}
	switch _, isReserved := o.Metadata[settingsLabel]; {
	case isReserved:
		return s, wire.Errorf(http.StatusBadRequest, "the metadata key %s is waxvm's own; use another", settingsLabel)
	case s.Public && !limits.PublicPreviews:
		return s, wire.Errorf(http.StatusForbidden, "allowPublicTraffic needs a project that allows public previews; "+
			"leave it out and use the traffic access token, or ask the operator for `waxvm project update --public-previews`")
	case isFalse(o.Network.ExposeLocalhostPorts):
		return s, wire.Unsupported("exposeLocalhostPorts: false")
	}
	s.Timeout, err = checkTimeout(o.Timeout, 1)
	return s, cmp.Or(err, checkMask(s.MaskHost))
}

func (r request) specFor(options createOptions, s settings) (host.Spec, error) {
	spec, snapshot, err := r.template(r.Context(), s.Template)
	if err != nil {
		return spec, err
	}
	if snapshot.Memory > 0 && options.differsFrom(snapshot.Spec) {
		return spec, wire.Errorf(http.StatusBadRequest, "the snapshot's memory has its own size; leave the size out, or use a snapshot of only the file system")
	}
	inherited := envd.Variables(snapshot.Spec.Env)
	variables := maps.Clone(inherited)
	maps.Copy(variables, options.EnvVars)
	if spec.Env, err = envd.Environment(variables); err != nil {
		return spec, err
	}
	s.NewEnv = snapshot.Memory > 0 && (settingsIn(snapshot.Spec).NewEnv || !maps.Equal(variables, inherited))
	spec.CPUs, spec.Memory = int(options.CPUCount), int64(options.MemoryMB)<<20
	spec.Deadline, spec.RemoveAtDeadline = time.Now().Add(startLimit), true
	spec.Labels = map[string]string{}
	maps.Copy(spec.Labels, options.Metadata)
	n := network{options.AllowInternetAccess, options.Network.egressRules}
	spec.Allow, err = n.gatewayRules(r.limits.Allow)
	n.noteIn(&s)
	s.storeIn(&spec)
	return spec, err
}

// repeatCreate answers a create whose idempotency key has made a session already.
func (r request) repeatCreate(name string, wanted settings) (reply, error) {
	session, err := r.host.Session(r.Context(), name)
	if err != nil {
		return reply{}, err
	}
	info, err := session.Info(r.Context())
	switch s := settingsIn(info.Spec); {
	case err != nil:
		return reply{}, err
	case s.Request != wanted.Request:
		return reply{}, wire.Errorf(http.StatusConflict, "the idempotency key has made a sandbox with other options; use a new key")
	case !isSandbox(info):
		r.response.Header().Set("Retry-After", "1")
		return reply{}, wire.Errorf(http.StatusServiceUnavailable, "the sandbox with this idempotency key is still starting; try again")
	default:
		granted, err := r.grant(&sandbox{r.server.directory.add(r.project, info), session, info, s})
		return reply{http.StatusCreated, granted}, err
	}
}

// launch makes a running sandbox of a new session, whose label has its settings. Its time starts once it is ready.
// If that fails, or the client leaves, launch removes the session.
func (r request) launch(session *host.Session, timeout seconds) (_ *access, err error) {
	ctx := r.Context()
	defer func() {
		if err != nil {
			_ = r.host.Remove(context.WithoutCancel(ctx), session.Name()) // the first error is the one to report
		}
	}()
	info, err := session.Info(ctx)
	if err != nil {
		return nil, err
	}
	if err := startInterpreter(ctx, session); err != nil { // this wakes the session, too
		return nil, err
	}
	dir := info.Spec.Dir
	if dir == "" && info.ImageDir == "" { // commands then start where relative paths do
		user, err := session.LookupUser(ctx)
		if err != nil {
			return nil, err
		}
		dir = path.Join("/", user.Home)
	}
	b := &sandbox{r.server.directory.add(r.project, info), session, info, settingsIn(info.Spec)}
	granted, err := r.grant(b)
	if err != nil {
		return nil, err
	}
	return granted, b.update(ctx, func(spec *host.Spec, s *settings) {
		s.ID, spec.Dir = info.ID, dir
		setDeadline(spec, s, timeout)
	})
}
