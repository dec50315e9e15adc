package e2b

import (
	"context"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/previewproxy"
)

// trafficTokenLifetime is the longest that a preview's token can work. Each connect gives a new token.
const trafficTokenLifetime = 30 * 24 * time.Hour

// portWait is the longest that a request waits for a port to open. E2B's clients poll a port, and some give up after 5 seconds.
const portWait = 3 * time.Second

// openPorts makes all the sandbox's ports previews, and returns their token. The token is empty if they are public.
// If the project no longer allows public previews, they get a token after all.
func (b *sandbox) openPorts(ctx context.Context, limits host.Limits) (token string, _ error) {
	options := host.PreviewOptions{AllPorts: true, Except: []uint16{envd.Port, interpreterPort}, Public: b.Public && limits.PublicPreviews}
	if !options.Public {
		options.Lifetime = trafficTokenLifetime
	}
	preview, err := b.session.Preview(ctx, envd.Port, options)
	return preview.Token, err
}

// servePort hands a request to the previews. Once they have admitted the visitor, a hook resumes the sandbox if need be.
func (s *Server) servePort(w http.ResponseWriter, r *http.Request, at *place, port uint16) {
	r = r.Clone(previewproxy.WithHook(r.Context(), func(options *previewproxy.Options) bool {
		var b *sandbox
		h, err := s.host.InProject(r.Context(), at.project)
		if err == nil {
			b, err = enter(r.Context(), h, at)
		}
		if err != nil { // a visitor is a stranger, so the host's own errors are not shown
			wire.WriteError(w, errNotRunning)
			return false
		}
		if b.MaskHost != "" {
			options.GuestHost = maskedHost(b.MaskHost, port)
		}
		options.MaxWait = portWait
		return true
	}))
	r.Host = s.base.Host(at.id, port)
	token, _ := trafficTokenOf(r)
	r.Header.Add(previewproxy.TokenHeader, token)
	s.previews.ServeHTTP(w, r)
}

func maskedHost(mask string, port uint16) string {
	return strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(int(port)))
}

var hostSyntax = regexp.MustCompile(`^[A-Za-z0-9._-]+(:[0-9]+)?$`)

func checkMask(mask string) error {
	if mask != "" && (len(mask) > 255 || !hostSyntax.MatchString(maskedHost(mask, 1))) {
		return wire.Errorf(http.StatusBadRequest, "maskRequestHost must be NAME or NAME:PORT, in up to 255 characters, in which ${PORT} stands for the port")
	}
	return nil
}
