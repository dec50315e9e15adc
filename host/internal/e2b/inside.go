package e2b

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strconv"
	"syscall"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// interpreterPort is where the SDKs expect a code interpreter. It runs any code, so it needs a token even where ports are public.
const interpreterPort = 49999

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
	at, keyHash, err := s.authenticate(r, at, port)
	if err != nil {
		wire.WriteError(w, err)
		return
	}
	admitted, release, err := s.admit(w, r, keyHash)
	if err != nil {
		wire.WriteError(w, err)
		return
	}
	defer release()
	b, err := enter(r.Context(), admitted.host, at)
	switch {
	case err != nil:
		wire.WriteError(w, err)
	case port == interpreterPort:
		forwardToInterpreter(w, r, b.session)
	default:
		envd.Sandbox{Session: b.session, Watchers: &at.watchers, HasStopped: func(ctx context.Context) bool {
			b, err := open(ctx, admitted.host, at)
			return errors.Is(err, errNoSandbox) || err == nil && !isRunning(b.info.Spec)
		}}.ServeHTTP(w, r)
	}
}

func isFile(r *http.Request, port uint16) bool {
	return port == envd.Port && r.URL.Path == envd.FilesPath
}

var contextsPath = regexp.MustCompile(`^/contexts(/[\w-]+)*$`)

// authenticate returns the sandbox that a request may enter, and the key that it acts for.
func (s *Server) authenticate(r *http.Request, at *place, port uint16) (_ *place, keyHash string, _ error) {
	if at != nil {
		keyHash, ok := s.signer.keyOf(r.Header.Get(accessTokenHeader), at.id)
		if _, token := trafficTokenOf(r); !ok && port == interpreterPort && contextsPath.MatchString(r.URL.Path) {
			keyHash, ok = s.signer.keyOf(token, at.id+contextsOnly)
		}
		if ok {
			return at, keyHash, nil
		}
	}
	if !isFile(r, port) {
		return nil, "", errNoToken
	}
	u, err := parseSignedURL(r)
	if err != nil {
		return nil, "", err
	}
	return s.findSigner(r.Context(), u, at)
}

// forwardToInterpreter carries a request to the guest. Of its headers, and of the response's, only the type of the content passes.
func forwardToInterpreter(w http.ResponseWriter, r *http.Request, session *host.Session) {
	onlyType := func(header http.Header) http.Header { return http.Header{"Content-Type": header["Content-Type"]} }
	proxy := httputil.ReverseProxy{
		Transport:     &http.Transport{DialContext: session.DialContext, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10},
		FlushInterval: -1,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", "localhost:"+strconv.Itoa(interpreterPort), ""
			p.Out.Header = onlyType(p.In.Header)
		},
		ModifyResponse: func(response *http.Response) error {
			response.Header = onlyType(response.Header)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if errors.Is(err, syscall.ECONNREFUSED) {
				err = wire.Errorf(http.StatusBadRequest, "no code interpreter runs in this sandbox; create one from the template %s", interpreterTemplate)
			}
			wire.WriteError(w, err)
		},
		ErrorLog: log.New(io.Discard, "", 0), // a guest must not be able to write to the host's log
	}
	proxy.ServeHTTP(w, r)
}
