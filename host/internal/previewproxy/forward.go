package previewproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/host/internal/streamconn"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// startGrace is how long after a boot a closed port is taken to be a server that is still starting.
// The guest itself waits only for a port that a service has named, and knows nothing of systemd's units.
const startGrace = 30 * time.Second

var errNotListening = errors.New("nothing listens on this port in the session; start the server as a service, so that it comes back after a sleep")

// droppedHeaders never pass from a guest to a browser.
var droppedHeaders = []string{
	"Alt-Svc", "Clear-Site-Data", "Strict-Transport-Security", // these would change how the browser treats other previews
	"No-Vary-Search", // the browser would answer a later link from its cache, with the token still in the page's address
}

type visitKey struct{}

// forward carries a request to the guest. The guest sees it as a request to localhost, because development
// servers refuse other host names and origins unless they are configured for them.
func (h *handler) forward(w http.ResponseWriter, r *http.Request, v *visit) {
	proxy := httputil.ReverseProxy{
		Transport:     h.transport,
		FlushInterval: -1,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", fmt.Sprintf("%s:%d", v.sessionID, v.port) // only names the pool of connections
			p.Out.URL.RawQuery = p.In.URL.RawQuery                                               // even one that Go can't parse
			p.Out.Host = v.GuestHost
			removeCredentials(p.Out)
			replaceOrigin(p.Out.Header, "Origin", v.origin, "http://"+v.GuestHost)
			replaceOrigin(p.Out.Header, "Referer", v.origin, "http://"+v.GuestHost)
			scheme, host, _ := strings.Cut(v.origin, "://")
			p.Out.Header.Set("Forwarded", fmt.Sprintf("host=%q;proto=%s", host, scheme))
		},
		ModifyResponse: func(response *http.Response) error {
			confineCookies(response.Header)
			for _, name := range droppedHeaders {
				response.Header.Del(name)
			}
			response.Header.Set("Origin-Agent-Cluster", "?1") // so that two previews can't join by setting document.domain
			for _, name := range []string{"localhost", "127.0.0.1", "[::1]", "0.0.0.0"} {
				replaceOrigin(response.Header, "Location", fmt.Sprintf("http://%s:%d", name, v.port), v.origin)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { refuseFor(w, err) },
		ErrorLog:     log.New(io.Discard, "", 0), // a guest must not be able to write to the host's log
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	proxy.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitKey{}, dialing{v, r.Context()})))
}

// replaceOrigin changes the origin of the URL in a header, if it is from.
func replaceOrigin(header http.Header, name, from, to string) {
	if rest, ok := strings.CutPrefix(header.Get(name), from); ok && (rest == "" || strings.ContainsAny(rest[:1], "/?#")) {
		header.Set(name, to+rest)
	}
}

// dialing is what the transport's dialer needs of a request. The transport gives the dialer a context that has
// the request's values but outlives the request, and a session should not wake for a visitor who has left.
type dialing struct {
	*visit
	request context.Context
}

func (h *handler) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	d := ctx.Value(visitKey{}).(dialing)
	to := route.Route{Server: h.host, Project: d.grant.GetProject(), Session: d.grant.GetSession(), SessionID: d.sessionID}
	target := &pb.DialTarget{Addresses: []string{fmt.Sprintf("127.0.0.1:%d", d.port), fmt.Sprintf("[::1]:%d", d.port)}}
	var backoff retry.Backoff
	var giveUp time.Time
	for {
		conn, err := streamconn.Dial(d.request, to, target)
		if err == nil {
			return conn, nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			if err := backoff.Wait(d.request, err); err != nil {
				return nil, err
			}
			continue
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(min(d.MaxWait, startGrace-d.grant.GetUptime().AsDuration()))
		}
		if !time.Now().Before(giveUp) {
			return nil, errNotListening
		}
		time.Sleep(100 * time.Millisecond) // nothing announces that a program has begun to listen
	}
}
