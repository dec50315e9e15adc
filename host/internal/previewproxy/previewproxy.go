// Package previewproxy is the HTTP handler of previews. It is a client of a host, which decides who may visit.
//
// For each request, the handler asks the host with VisitPreview, and keeps that stream open. When the stream ends,
// as when the token is revoked, so does the request. credentials.go finds the visitor's tokens, and keeps
// them from the guest. forward.go carries the request to the guest.
package previewproxy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/previewurl"
	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

type handler struct {
	host      grpc.ClientConnInterface
	base      previewurl.Base
	transport *http.Transport
}

// New returns the handler for a host's previews at a base URL.
func New(host grpc.ClientConnInterface, base previewurl.Base) http.Handler {
	h := &handler{host: host, base: base}
	h.transport = &http.Transport{
		DialContext:            h.dial,
		DisableCompression:     true, // the visitor's Accept-Encoding passes through
		MaxIdleConnsPerHost:    8,
		MaxIdleConns:           256,
		IdleConnTimeout:        4 * time.Second, // before Node and others close their end, which could race with a request
		MaxResponseHeaderBytes: 256 << 10,
	}
	return h
}

// A Hook is called once a visitor has been admitted, and before the session wakes. It can change the options.
// If it returns false, it has answered the request itself.
type Hook func(*Options) (proceed bool)

// Options say how a request goes to the guest.
type Options struct {
	GuestHost string        // the Host header that the guest gets
	MaxWait   time.Duration // for a server to start, soon after a boot
}

type hookKey struct{}

// WithHook returns a context for a request to the handler.
func WithHook(ctx context.Context, hook Hook) context.Context {
	return context.WithValue(ctx, hookKey{}, hook)
}

// A visit is a request to one preview.
type visit struct {
	sessionID string
	port      uint16
	origin    string // as the browser knows it
	Options
	grant *pb.VisitPreviewResponse // set once the host has admitted the visitor
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sessionID, port, ok := h.base.ParseHost(r.Host)
	if !ok {
		refuse(w, http.StatusNotFound, "this is not the address of a preview; `waxvm preview` prints one")
		return
	}
	v := &visit{sessionID: sessionID, port: port, origin: h.base.Origin(sessionID, port), Options: Options{fmt.Sprint("localhost:", port), startGrace}}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if err := h.admit(ctx, cancel, v, h.tokensOf(r, v)); err != nil {
		refuseFor(w, err)
		return
	}
	if hook, ok := ctx.Value(hookKey{}).(Hook); ok && !hook(&v.Options) {
		return
	}
	switch {
	case r.Header.Get("Service-Worker") != "": // even on a public preview, since the worker would outlast that
		refuse(w, http.StatusForbidden, "a preview can't install a service worker, which would see the token in later links")
	case isPageLoad(r) && r.URL.Query().Has(previewurl.TokenParameter):
		h.moveTokenToCookie(w, r, v)
	default:
		h.forward(w, r.WithContext(ctx), v)
	}
}

// admit asks the host whether the visitor may enter. If so, it sets the visit's grant, and calls end once that no longer holds.
func (h *handler) admit(ctx context.Context, end func(), v *visit, tokens []string) error {
	request := &pb.VisitPreviewRequest{SessionId: v.sessionID, Port: uint32(v.port), Tokens: tokens}
	var backoff retry.Backoff
	for {
		stream, err := pb.NewPreviewServiceClient(h.host).VisitPreview(ctx, request)
		if err == nil {
			v.grant, err = stream.Recv()
		}
		if err == nil {
			go func() {
				defer end()
				_, _ = stream.Recv()
			}()
			return nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
	}
}

// refuseFor answers with what went wrong. A visitor is a stranger, so most errors of the host are not shown.
func refuseFor(w http.ResponseWriter, err error) {
	switch err = hosterr.FromRPC(err); {
	case errors.Is(err, fs.ErrPermission):
		refuse(w, http.StatusForbidden, err.Error())
	case errors.Is(err, hosterr.ErrExhausted):
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, "this preview has too many visitors; try again")
	case errors.Is(err, errNotListening):
		refuse(w, http.StatusBadGateway, err.Error())
	case errors.Is(err, hosterr.ErrNoCapacity), errors.Is(err, hosterr.ErrLowDisk), errors.Is(err, hosterr.ErrDraining), errors.Is(err, hosterr.ErrUnreachable):
		refuse(w, http.StatusServiceUnavailable, "the host can't wake this preview's session now; try again later")
	default:
		refuse(w, http.StatusBadGateway, "the session gave no HTTP response; `waxvm logs` and `waxvm info` may say why")
	}
}

func refuse(w http.ResponseWriter, status int, reason string) {
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, "waxvm: "+reason, status)
}
