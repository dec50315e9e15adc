// Package e2b serves E2B's API, so that its SDKs run unchanged. A sandbox is a session, and has the session's ID.
//
// The package is a client of a host. It acts for the key that a request shows, so the host applies that key's rights and limits.
// All that lasts about a sandbox is in its session's spec (sandbox.go).
//
//	api.go     requests with a key, which manage sandboxes, snapshots and templates
//	builds.go  the builds of templates, each of which makes a Dockerfile (package steps), an image, and then a snapshot
//	inside.go  requests with a sandbox's access token (token.go), for its commands and files (package envd) or its code interpreter
//	ports.go   requests to a sandbox's other ports, which are previews
//	fleet.go   what differs on a node of a fleet, which relays a few requests to other nodes (relay.go)
package e2b

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/time/rate"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/previewurl"
)

// A Server is the HTTP handler of E2B's API and of a host's previews.
type Server struct {
	host      *host.Host // the operator's
	base      previewurl.Base
	previews  http.Handler
	api       http.Handler
	signer    *signer
	fleet     Fleet // nil on a single host
	directory directory
	catalog   *catalog
	uploads   *uploads
	builds    *builds
	open      sync.Map // an *admission.Throttle for each pool

	wrongSignatures *rate.Limiter
}

// New returns the server of a host from [host.Open], whose previews are at previewURL. The fleet is nil for a single host.
// The server keeps its files in dir, as e2b.secret and in e2b/. The caller must report each session that this host removes to Forget,
// and must close the server before the host.
func New(h *host.Host, previewURL, dir string, fleet Fleet) (_ *Server, err error) {
	storage := &storage{fleet: fleet}
	s := &Server{
		host: h, fleet: fleet, builds: newBuilds(), wrongSignatures: newSignatureLimiter(),
		catalog: newCatalog(storage, filepath.Join(dir, "e2b", "templates")),
		uploads: &uploads{dir: filepath.Join(dir, "e2b", "uploads"), byProject: map[string][]*upload{}},
	}
	if err := cmp.Or(storage.removeAll(s.uploads.dir), os.MkdirAll(s.catalog.dir, 0o700)); err != nil {
		return nil, err
	}
	if fleet != nil {
		s.uploads.dir = filepath.Join(fleet.WorkDir(), "e2b-uploads")
	}
	if err := os.Mkdir(s.uploads.dir, 0o700); err != nil {
		return nil, err
	}
	if s.base, err = previewurl.ParseBase(previewURL); err != nil {
		return nil, err
	}
	if s.previews, err = h.PreviewHandler(previewURL); err != nil {
		return nil, err
	}
	if s.signer, err = openSigner(storage, filepath.Join(dir, "e2b.secret")); err != nil {
		return nil, err
	}
	s.catalog.sweep(context.Background(), h)
	s.api = s.newAPI()
	if fleet == nil {
		s.directory = &hostDirectory{places: newPlaces(storage), host: h}
	} else {
		s.directory = newFleetDirectory(storage, s.describeSession)
	}
	return s, nil
}

func (s *Server) describeSession(ctx context.Context, project, name string) (host.Info, error) {
	h, err := s.host.InProject(ctx, project)
	if err != nil {
		return host.Info{}, err
	}
	_, info, err := h.SessionInfo(ctx, name)
	return info, err
}

// Close fails the builds that are in progress, and returns once their sessions are gone.
func (s *Server) Close() {
	s.builds.close()
	s.directory.close()
}

// Forget drops what the server has in memory about a session that has been removed.
func (s *Server) Forget(sessionID string) { s.directory.forget(sessionID) }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, port, isRouted := s.base.ParseHost(r.Host)
	byName := isRouted
	if !byName {
		id, port, isRouted = routeByHeader(r.Header)
	}
	if !isRouted && r.URL.Path == envd.FilesPath {
		s.serveInside(w, r, nil, envd.Port) // only its signature tells the sandbox
		return
	} else if !isRouted {
		s.api.ServeHTTP(w, r)
		return
	}

	place, err := s.directory.find(r.Context(), id)
	switch {
	case place == nil && byName && !showsSandboxToken(r):
		s.previews.ServeHTTP(w, r)
	case err != nil:
		wire.WriteError(w, err)
	case place == nil:
		wire.WriteError(w, errNotRunning)
	case port == envd.Port || port == interpreterPort:
		s.serveInside(w, r, place, port)
	default:
		s.servePort(w, r, place, port)
	}
}

const sandboxIDHeader, sandboxPortHeader = "E2b-Sandbox-Id", "E2b-Sandbox-Port"

// routeByHeader returns the sandbox and the port that a request names in its headers, if it does.
func routeByHeader(header http.Header) (id string, port uint16, ok bool) {
	id = header.Get(sandboxIDHeader)
	number, err := strconv.ParseUint(header.Get(sandboxPortHeader), 10, 16)
	return id, uint16(number), id != "" && err == nil
}
