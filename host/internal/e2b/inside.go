package e2b

import (
	"context"
	"errors"
	"net/http"
	"regexp"

	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// serveInside serves a request that needs a sandbox's access token. For a signed URL, at may be nil.
func (s *Server) serveInside(w http.ResponseWriter, r *http.Request, at *place, port uint16) {
	if isFile(r, port) { // any page may use a signed URL that it was given
		w.Header().Set("Access-Control-Allow-Origin", "*")
		if r.Method == http.MethodOptions {
			w.Header().Set("Access-Control-Allow-Headers", "Content-Type, Content-Encoding, Range")
			w.WriteHeader(http.StatusNoContent)
			return
		}
	}
	keyHash, hasToken := s.keyOfToken(r, at, port)
	if !hasToken {
		var err error
		if at, keyHash, err = s.keyOfSignature(r, at, port); err != nil {
			wire.WriteError(w, err)
			return
		}
	}
	admitted, release, err := s.admit(w, r, keyHash, !hasToken)
	if err != nil {
		wire.WriteError(w, err)
		return
	}
	defer release()
	if port == envd.Port && envd.IsAboutWatcher(r) && admitted.relay(sandboxSubject(at.id)) {
		return
	}
	b, err := enter(r.Context(), admitted.host, at)
	switch {
	case err != nil:
		wire.WriteError(w, err)
	case port == interpreterPort:
		b.serveInterpreter(w, r)
	default:
		envd.Sandbox{Session: b.session, State: &at.envd, HasStopped: func(ctx context.Context) bool {
			b, err := open(ctx, admitted.host, at)
			return errors.Is(err, errNoSandbox) || err == nil && !isRunning(b.info.Spec)
		}}.ServeHTTP(w, r)
	}
}

func isFile(r *http.Request, port uint16) bool {
	return port == envd.Port && r.URL.Path == envd.FilesPath
}

var contextsPath = regexp.MustCompile(`^/contexts(/[\w-]+)*$`)

// keyOfToken returns the key that a request acts for, if it shows a token that opens what it asks for.
func (s *Server) keyOfToken(r *http.Request, at *place, port uint16) (keyHash string, ok bool) {
	if at == nil {
		return "", false
	}
	keyHash, ok = s.signer.keyOf(r.Header.Get(accessTokenHeader), at.id)
	if _, token := trafficTokenOf(r); !ok && port == interpreterPort && contextsPath.MatchString(r.URL.Path) {
		return s.signer.keyOf(token, at.id+contextsOnly)
	}
	return keyHash, ok
}

// keyOfSignature returns the sandbox that a request may enter, and the key that it acts for, if it is a signed URL.
func (s *Server) keyOfSignature(r *http.Request, at *place, port uint16) (_ *place, keyHash string, _ error) {
	if !isFile(r, port) {
		return nil, "", errNoToken
	}
	u, err := parseSignedURL(r)
	if err != nil {
		return nil, "", err
	}
	return s.findSigner(r.Context(), u, at)
}
