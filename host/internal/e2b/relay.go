package e2b

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// A few things are only in one daemon's memory: a project's builds and uploads, and a sandbox's metrics and polled watchers.
// In a fleet, the node that gets a request for those admits it, and then relays it to the node that keeps them.

// A relayed request has these headers in place of a key. They count only on the port of the fleet's nodes.
const (
	keyHashHeader = "Waxvm-Key-Hash"
	clientHeader  = "Waxvm-Client" // the client's address, for the log
)

const (
	// relayLimit bounds a whole relayed request, of which the longest is an upload.
	relayLimit = linkLifetime
	// keeperTimeout is how long a keeper can take to begin its answer.
	keeperTimeout = 2 * time.Minute
)

type fromPeerKey struct{}

// ServePeer serves a request that another node of the fleet has relayed. Nobody else may reach it, since it takes a key's hash for the key.
func (s *Server) ServePeer(w http.ResponseWriter, r *http.Request) {
	r = r.WithContext(context.WithValue(r.Context(), fromPeerKey{}, true))
	r.RemoteAddr = r.Header.Get(clientHeader)
	s.ServeHTTP(w, r)
}

func isFromPeer(r *http.Request) bool { return r.Context().Value(fromPeerKey{}) != nil }

func projectSubject(project string) string { return "project " + project }
func sandboxSubject(id string) string      { return "sandbox " + id }

// atProjectsKeeper has a handler run on the node that keeps the project's builds and uploads.
func atProjectsKeeper(handle func(request) (reply, error)) func(request) (reply, error) {
	return func(r request) (reply, error) {
		if r.relay(projectSubject(r.project)) {
			return answered, nil
		}
		return handle(r)
	}
}

// atSandboxsKeeper has a handler run on the node that keeps the sandbox which the request's path names.
func atSandboxsKeeper(handle func(request) (reply, error)) func(request) (reply, error) {
	return func(r request) (reply, error) {
		if r.relay(sandboxSubject(r.PathValue("id"))) {
			return answered, nil
		}
		return handle(r)
	}
}

var errKeeperLost = wire.Errorf(http.StatusServiceUnavailable, "the node that serves such requests has stopped or been replaced during this one; try again")

// relay has another node answer the request, if another keeps its subject. It reports whether the request has been answered.
func (r request) relay(subject string) (isAnswered bool) {
	if r.server.fleet == nil {
		return false
	}
	conn, err := r.server.fleet.DialKeeper(r.Context(), subject)
	if err != nil {
		wire.WriteError(r.response, hosterr.FromRPC(err))
		return true
	} else if conn == nil {
		return false
	}
	defer conn.Close()
	if isFromPeer(r.Request) { // no request is relayed twice, so none can go round in a circle
		wire.WriteError(r.response, errKeeperLost)
	} else {
		r.forward(conn)
	}
	return true
}

func (r request) forward(conn net.Conn) {
	deadline, client := time.Now().Add(relayLimit), http.NewResponseController(r.response)
	_, _, _ = conn.SetDeadline(deadline), client.SetReadDeadline(deadline), client.SetWriteDeadline(deadline) // if one fails, so does the transfer
	proxy := httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, ResponseHeaderTimeout: keeperTimeout,
		},
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", "keeper" // the Host header stays the client's
			p.Out.Header = http.Header{keyHashHeader: {r.keyHash}, clientHeader: {r.RemoteAddr}}
			for _, name := range []string{"Content-Type", accessTokenHeader, sandboxIDHeader, sandboxPortHeader} {
				p.Out.Header[name] = r.Header[name]
			}
			if user, _, ok := r.BasicAuth(); ok { // the sandbox's user
				p.Out.SetBasicAuth(user, "")
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { wire.WriteError(w, errKeeperLost) },
		ErrorLog:     log.New(io.Discard, "", 0), // a client must not be able to fill the host's log
	}
	proxy.ServeHTTP(r.response, r.Request)
}
