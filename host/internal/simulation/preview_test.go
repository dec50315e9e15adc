//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/memnet"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A webGuest is a guest's PortService. From startTime after the boot, every port has the same HTTP server.
type webGuest struct {
	pb.UnimplementedPortServiceServer
	booted time.Time
	server *memnet.Listener
}

const startTime = 3 * time.Second

func (g webGuest) Dial(stream pb.PortService_DialServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if time.Since(g.booted) < startTime || strings.HasSuffix(first.GetTarget().GetAddresses()[0], ":1") {
		return stream.Send(&pb.DialResponse{Response: &pb.DialResponse_Refused{Refused: true}})
	}
	conn, err := g.server.Dial(stream.Context())
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		defer conn.Close()
		for request, _ := stream.Recv(); len(request.GetData()) > 0; request, _ = stream.Recv() {
			_, _ = conn.Write(request.GetData())
		}
	}()
	err = stream.Send(&pb.DialResponse{Response: &pb.DialResponse_Connected{Connected: &pb.Connected{}}})
	for err == nil {
		data := make([]byte, 4096)
		var n int
		if n, err = conn.Read(data); err == nil {
			err = stream.Send(&pb.DialResponse{Response: &pb.DialResponse_Data{Data: data[:n]}})
		}
	}
	return nil
}

// echo answers with the request, and with the headers that the query names. At /forever it never ends its response.
func echo(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.URL.Query() {
		w.Header()[name] = values
	}
	dump, _ := httputil.DumpRequest(r, true)
	_, _ = w.Write(dump)
	if r.URL.Path == "/forever" {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

// A site is a host's previews, and one session that has a web server.
type site struct {
	*world
	handler http.Handler
	owner   *host.Host
	session *host.Session
}

func serveWeb(vm *fakeVM) {
	guest, server := webGuest{booted: time.Now(), server: memnet.Listen()}, &http.Server{Handler: http.HandlerFunc(echo)}
	go func() { _ = server.Serve(guest.server) }()
	context.AfterFunc(vm.life, func() { server.Close() })
	pb.RegisterPortServiceServer(vm.server, guest)
}

func withSite(t *testing.T, test func(*testing.T, site)) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		w.setOnBoot(serveWeb)
		s := site{world: w, handler: w.previewHandler(w.client), owner: w.tenant("a", host.Limits{})}
		s.session = w.createIn(s.owner, "web", host.Spec{})
		test(t, s)
	})
}

func (w *world) previewHandler(h *host.Host) http.Handler {
	handler, err := h.PreviewHandler(previewURL)
	must(w.t, err)
	return handler
}

// preview returns the origin and the token of a port's preview.
func (w *world) preview(s *host.Session, port uint16, options host.PreviewOptions) (origin, token string) {
	w.t.Helper()
	preview, err := s.Preview(w.t.Context(), port, options)
	must(w.t, err)
	origin, _, _ = strings.Cut(preview.URL, "/?")
	return strings.TrimSuffix(origin, "/"), preview.Token
}

func (s site) get(url string, headers ...string) *httptest.ResponseRecorder {
	return s.send(http.MethodGet, url, "", headers...)
}

// send makes a request with some headers, each "NAME: VALUE".
func (s site) send(method, url, body string, headers ...string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequestWithContext(s.t.Context(), method, url, strings.NewReader(body)), httptest.NewRecorder()
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	s.handler.ServeHTTP(response, request)
	return response
}

func (s site) wantStatus(what string, want int, url string, headers ...string) {
	s.t.Helper()
	if got := s.get(url, headers...); got.Code != want {
		s.t.Errorf("%s got %d, want %d: %s", what, got.Code, want, got.Body)
	}
}

func withToken(token string) string { return "Waxvm-Preview-Token: " + token }

func TestOnlyItsOwnTokenOpensAPreview(t *testing.T) {
	withSite(t, func(t *testing.T, s site) {
		origin, token := s.preview(s.session, 80, host.PreviewOptions{Lifetime: time.Hour})
		_, otherPort := s.preview(s.session, 81, host.PreviewOptions{})
		_, otherProject := s.preview(s.createIn(s.tenant("b", host.Limits{}), "web", host.Spec{}), 80, host.PreviewOptions{})
		copies, err := s.session.Fork(t.Context(), diskOnly, "copy")
		must(t, err)
		_, ofCopy := s.preview(copies[0], 80, host.PreviewOptions{})
		_, signed, _ := strings.Cut(token, "-")

		unknown := s.get("https://80-" + strings.Repeat("a", 26) + ".previews.test")
		for _, wrong := range []string{"", token[:len(token)-1], "waxpv_ffffffff-" + signed, "\xff", otherPort, otherProject, ofCopy} {
			if got := s.get(origin, withToken(wrong)); got.Code != http.StatusForbidden || got.Body.String() != unknown.Body.String() {
				t.Errorf("the token %q got %d %s, want what a preview that doesn't exist gives", wrong, got.Code, got.Body)
			}
		}
		s.wantStatus("another domain", http.StatusNotFound, origin+".evil.test", withToken(token))
		s.wantBoots(0)

		s.wantStatus("a token in a header, while the server starts", http.StatusOK, origin, withToken(token))
		s.restartHost()
		s.wantStatus("a token in the query", http.StatusOK, origin+"/?waxvm-token="+token)
		time.Sleep(time.Hour)
		s.wantStatus("an expired token", http.StatusForbidden, origin, withToken(token))
	})
}

func TestAServiceServesPreviewsAtItsOwnDomain(t *testing.T) {
	withSite(t, func(t *testing.T, site site) {
		ctx, h, s := t.Context(), site.owner, site.session
		previews, err := h.PreviewHandler("https://previews.example.net")
		must(t, err)
		preview, err := s.Preview(ctx, 8000, host.PreviewOptions{BaseURL: "https://previews.example.net", Lifetime: time.Hour})
		must(t, err)
		site.wantStatus("the host's own handler", http.StatusNotFound, preview.URL)
		site.handler = previews
		site.wantStatus("the service's handler", http.StatusOK, preview.URL)
	})
}

func TestAHandlerWithAKeyServesOnlyWhatThatKeyReaches(t *testing.T) {
	withSite(t, func(t *testing.T, s site) {
		origin, token := s.preview(s.session, 80, host.PreviewOptions{})
		s.createIn(s.owner, "other", host.Spec{})
		for key, want := range map[host.Key]int{
			{Project: "a"}: http.StatusOK, {Project: "a", Session: "web"}: http.StatusOK,
			{Project: "b"}: http.StatusForbidden, {Project: "a", Session: "other"}: http.StatusForbidden,
		} {
			s.handler = s.previewHandler(s.withKey(s.newKey(key)))
			s.wantStatus(fmt.Sprint("the handler with ", key), want, origin, withToken(token))
		}
	})
}

func TestTheGuestSeesNoTokenOrKey(t *testing.T) {
	withSite(t, func(t *testing.T, s site) {
		origin, token := s.preview(s.session, 80, host.PreviewOptions{})
		key := protocol.NewKey()
		seen := s.get(origin+"/a%2Fb?x=1;y&waxvm%2Dtoken="+token+"&z=%20", withToken(token), "Authorization: Bearer "+key, "X-Api-Key: "+key,
			"Cookie: one=1; __Host-waxvm-preview="+token+"; two=2", "Referer: "+origin+"/?waxvm-token="+token, "Origin: "+origin,
			"X-Forwarded-For: 10.0.0.1", "X-App: kept").Body.String()
		wantEqual(t, "the request that the guest got", strings.Split(strings.TrimSpace(seen), "\r\n"), []string{
			"GET /a%2Fb?x=1;y&z=%20 HTTP/1.1", "Host: localhost:80", "Cookie: one=1; two=2",
			fmt.Sprintf("Forwarded: host=%q;proto=https", strings.TrimPrefix(origin, "https://")), "Origin: http://localhost:80", "X-App: kept",
		})
		s.wantStatus("a service worker", http.StatusForbidden, origin+"/sw.js", withToken(token), "Service-Worker: script")
		s.preview(s.through(s.operatorIn("a"), s.session), 80, host.PreviewOptions{Public: true})
		s.wantStatus("a service worker, while the preview is public", http.StatusForbidden, origin+"/sw.js", "Service-Worker: script")
	})
}

func TestABrowserKeepsItsTokenInACookieThatOnlyTheSessionsPagesCanUse(t *testing.T) {
	withSite(t, func(t *testing.T, s site) {
		origin, token := s.preview(s.session, 80, host.PreviewOptions{})
		sibling, _ := s.preview(s.session, 81, host.PreviewOptions{})
		stranger, _ := s.preview(s.createIn(s.owner, "other", host.Spec{}), 80, host.PreviewOptions{})

		opened := s.get(origin+"//evil.test/x?waxvm-token="+token+"&a=1", "Sec-Fetch-Mode: navigate")
		wantEqual(t, "where the link leads", opened.Header().Get("Location"), origin+"//evil.test/x?a=1")
		cookie, err := http.ParseSetCookie(opened.Header().Get("Set-Cookie"))
		if err != nil || !cookie.HttpOnly || !cookie.Secure || cookie.Domain != "" || !strings.HasPrefix(cookie.Name, "__Host-") {
			t.Fatalf("the cookie is %v (%v)", cookie, err)
		}
		for headers, want := range map[string]int{
			"Sec-Fetch-Site: same-origin":                         http.StatusOK,
			"Sec-Fetch-Site: cross-site|Sec-Fetch-Mode: navigate": http.StatusOK,
			"Origin: " + origin:                                   http.StatusOK,
			"Sec-Fetch-Site: same-site|Origin: " + sibling:        http.StatusOK,
			"Sec-Fetch-Site: same-site|Referer: " + sibling + "/": http.StatusOK,
			"Sec-Fetch-Site: same-site|Origin: " + stranger:       http.StatusForbidden,
			"Sec-Fetch-Site: same-site":                           http.StatusForbidden,
			"Origin: " + stranger:                                 http.StatusForbidden,
			"Origin: " + origin + ":444":                          http.StatusForbidden,
			"Origin: null":                                        http.StatusForbidden,
		} {
			s.wantStatus(headers, want, origin, append(strings.Split(headers, "|"), "Cookie: "+cookie.Name+"="+cookie.Value)...)
		}
	})
}

func TestAGuestsResponseTouchesOnlyItsOwnOrigin(t *testing.T) {
	withSite(t, func(t *testing.T, s site) {
		origin, token := s.preview(s.session, 80, host.PreviewOptions{})
		header := s.get(origin+"/?Set-Cookie=a%3D1%3B+domain+%3Dpreviews.test%3B+Path%3D/&Set-Cookie=__Host-waxvm-preview%3Dx"+
			"&Clear-Site-Data=*&No-Vary-Search=params&Location=http://localhost:80/next", withToken(token)).Header()
		wantEqual(t, "the cookies", header["Set-Cookie"], []string{"a=1; Path=/"})
		wantEqual(t, "the other headers", []string{header.Get("Clear-Site-Data") + header.Get("No-Vary-Search"), header.Get("Location")}, []string{"", origin + "/next"})
	})
}

func TestLosingAccessEndsAVisit(t *testing.T) {
	public := host.PreviewOptions{Public: true}
	for name, c := range map[string]struct {
		options host.PreviewOptions
		lose    func(site) error
	}{
		"revoked":            {lose: func(s site) error { return s.session.RevokePreview(s.t.Context(), 80) }},
		"its key is removed": {lose: func(s site) error { return s.client.RemoveKey(s.t.Context(), "a") }},
		"expired":            {host.PreviewOptions{Lifetime: 2 * time.Minute}, func(site) error { time.Sleep(time.Minute + time.Second); return nil }},
		"public and revoked": {public, func(s site) error { return s.session.RevokePreview(s.t.Context(), 80) }},
		"no longer allowed to be public": {public, func(s site) error {
			return s.client.UpdateProject(s.t.Context(), "a", func(l *host.Limits) { l.PublicPreviews = false })
		}},
		"its session is replaced": {public, func(s site) error {
			return errors.Join(s.owner.Remove(s.t.Context(), "web"), errorOf(s.owner.Create(s.t.Context(), "web", host.Spec{})))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(t *testing.T, s site) {
				wantError(t, errorOf(s.session.Preview(t.Context(), 80, public)), fs.ErrPermission, "--public-previews")
				s.setLimits("a", func(l *host.Limits) { l.PublicPreviews = true })
				origin, token := s.preview(s.session, 80, c.options)
				visit := inBackground(t.Context(), func(context.Context) error {
					s.wantStatus("the visit", http.StatusOK, origin+"/forever", withToken(token))
					return nil
				})
				time.Sleep(time.Minute)
				wantEqual(t, "the visits that have ended too soon", len(visit), 0)
				must(t, c.lose(s))
				lost := time.Now()
				must(t, <-visit)
				wantTook(t, "the end of the visit", lost, 0)
				s.wantStatus("the next visit", http.StatusForbidden, origin, withToken(token))
			})
		})
	}
}

func TestPreviewsHaveLimits(t *testing.T) {
	withSite(t, func(t *testing.T, s site) {
		ctx := t.Context()
		for _, options := range []host.PreviewOptions{{Lifetime: 31 * 24 * time.Hour}, {Lifetime: -1}, {BaseURL: "http://previews.test"}} {
			wantError(t, errorOf(s.session.Preview(ctx, 80, options)), fs.ErrInvalid)
		}
		closed, token := s.preview(s.session, 1, host.PreviewOptions{})
		for _, wait := range []time.Duration{30 * time.Second, 0} { // the second request finds a guest that has long been up
			began := time.Now()
			s.wantStatus("a closed port", http.StatusBadGateway, closed, withToken(token))
			wantTook(t, "its refusal", began, wait)
		}

		s.setLimits("a", func(l *host.Limits) { l.Streams = 16 })
		origin, token := s.preview(s.session, 80, host.PreviewOptions{})
		for range 16 {
			go s.get(origin+"/forever", withToken(token))
		}
		time.Sleep(time.Second)
		s.wantStatus("one visitor too many", http.StatusTooManyRequests, origin, withToken(token))
		for port := range uint16(62) {
			s.preview(s.session, 100+port, host.PreviewOptions{})
		}
		wantError(t, errorOf(s.session.Preview(ctx, 99, host.PreviewOptions{})), host.ErrExhausted, "64 of the session's ports")
	})
}

func TestAPreviewOfAllPortsEndsWithAnyOfThem(t *testing.T) {
	withSite(t, func(t *testing.T, s site) {
		origin, token := s.preview(s.session, 8000, host.PreviewOptions{AllPorts: true, Except: []uint16{22}})
		other, own := s.preview(s.session, 9000, host.PreviewOptions{})
		_, neighbours := s.preview(s.createIn(s.owner, "neighbour", host.Spec{}), 8000, host.PreviewOptions{AllPorts: true})
		s.wantStatus("another port", http.StatusOK, other, withToken(token))
		s.wantStatus("another port without a token", http.StatusForbidden, other)
		s.wantStatus("a port that is left out", http.StatusForbidden, strings.Replace(origin, "//8000-", "//22-", 1), withToken(token))
		s.wantStatus("one port's token", http.StatusForbidden, origin, withToken(own))
		s.wantStatus("another session's token", http.StatusForbidden, origin, withToken(neighbours))
		must(t, s.session.RevokePreview(t.Context(), 7000))
		s.wantStatus("the token after a revocation", http.StatusForbidden, origin, withToken(token))
		s.wantStatus("a port's own token after that", http.StatusOK, other, withToken(own))
	})
}
