package e2b

import (
	"net/http"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// A request is one that acts for a key that works.
type request struct {
	*http.Request
	server   *Server
	response http.ResponseWriter
	keyHash  string
	host     *host.Host // has only the key's rights
	project  string
	limits   host.Limits
}

// A pool is a set of open requests that share a limit. A project's signed URLs have one of their own,
// since strangers can hold those, and must not be able to lock the project out.
type pool struct {
	project  string
	isSigned bool
}

// admit lets a request act for a key, until release is called. The host counts the request's RPCs against the project's limits.
// But a request also holds memory while it is read and answered, so admit holds the open requests to the same number.
func (s *Server) admit(w http.ResponseWriter, from *http.Request, keyHash string, isSigned bool) (r request, release func(), err error) {
	r = request{Request: from, server: s, response: w, keyHash: keyHash, host: s.host.ActAs(keyHash, from.RemoteAddr)}
	if r.project, r.limits, err = r.host.Project(r.Context()); err != nil {
		return r, nil, err
	}
	if r.limits.Streams == 0 { // only a session's key gets no limits
		return r, nil, wire.Errorf(http.StatusForbidden, "E2B's API takes a key for a whole project, and this one is for a session")
	}
	whose, limit := "the project", r.limits.Streams
	if isSigned && limit > 0 {
		whose, limit = "the project's share for signed URLs", limit/4
	}
	open, _ := s.open.LoadOrStore(pool{r.project, isSigned}, new(admission.Throttle))
	_, release, err = open.(*admission.Throttle).Admit(whose, limit, -1)
	return r, release, hosterr.FromRPC(err)
}
