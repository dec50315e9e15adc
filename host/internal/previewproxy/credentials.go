package previewproxy

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/previewurl"
	"github.com/waxvm/waxvm/proto/protocol"
)

const (
	// TokenHeader is the request header in which a client that is not a browser can show a token.
	TokenHeader = "Waxvm-Preview-Token"
	cookieName  = "waxvm-preview"
	// secureCookiePrefix makes browsers refuse a cookie of that name from any other host name.
	secureCookiePrefix = "__Host-"
)

// tokensOf returns the tokens that a request shows.
func (h *handler) tokensOf(r *http.Request, v *visit) []string {
	tokens := slices.Concat(r.URL.Query()[previewurl.TokenParameter], r.Header.Values(TokenHeader))
	if h.mayUseCookie(r, v) {
		for _, cookie := range r.CookiesNamed(h.cookieName()) {
			tokens = append(tokens, cookie.Value)
		}
	}
	tokens = slices.DeleteFunc(tokens, func(token string) bool { return len(token) > 128 || strings.ToValidUTF8(token, "") != token })
	return tokens[:min(len(tokens), previewurl.MaxTokens)]
}

// mayUseCookie reports whether the cookie shows the visitor's own intent. A browser also sends it with the requests
// that another session's page makes, WebSockets included, because all previews are one site to a browser.
func (h *handler) mayUseCookie(r *http.Request, v *visit) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	if site == "same-origin" || site == "none" || isPageLoad(r) {
		return true
	}
	from := cmp.Or(r.Header.Get("Origin"), r.Header.Get("Referer"))
	if from == "" {
		return site == "" // not a browser
	}
	u, err := url.Parse(from)
	if err != nil {
		return false
	}
	sessionID, port, _ := h.base.ParseHost(u.Host)
	return sessionID == v.sessionID && u.Scheme+"://"+u.Host == h.base.Origin(sessionID, port)
}

// isPageLoad reports whether a browser will show the response as a page, which whoever linked to it can't read.
func isPageLoad(r *http.Request) bool {
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate"
}

func (h *handler) cookieName() string {
	if h.base.Secure {
		return secureCookiePrefix + cookieName
	}
	return cookieName
}

// moveTokenToCookie sends the browser to the same page without the token, so that the page can't read it from its address.
func (h *handler) moveTokenToCookie(w http.ResponseWriter, r *http.Request, v *visit) {
	if token := v.grant.GetToken(); token != "" {
		cookie := &http.Cookie{Name: h.cookieName(), Value: token, Path: "/", Expires: v.grant.GetExpires().AsTime(), HttpOnly: true, SameSite: http.SameSiteLaxMode}
		if h.base.Secure { // these let another site show the preview in a frame
			cookie.Secure, cookie.Partitioned, cookie.SameSite = true, true, http.SameSiteNoneMode
		}
		http.SetCookie(w, cookie)
	}
	page := url.URL{Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: withoutToken(r.URL.RawQuery)}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Location", v.origin+"/"+strings.TrimPrefix(page.RequestURI(), "/"))
	w.WriteHeader(http.StatusSeeOther)
}

// withoutToken removes the token from a query, and leaves the rest as it was written.
func withoutToken(query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		return name == previewurl.TokenParameter
	}), "&")
}

// removeCredentials takes the visitor's tokens and keys out of a request to a guest.
func removeCredentials(r *http.Request) {
	r.URL.RawQuery = withoutToken(r.URL.RawQuery)
	r.Header.Del(TokenHeader)
	for i, line := range r.Header["Cookie"] {
		r.Header["Cookie"][i] = strings.TrimSpace(strings.Join(slices.DeleteFunc(strings.Split(line, ";"), holdsCredential), ";"))
	}
	for name, values := range r.Header {
		r.Header[name] = slices.DeleteFunc(values, func(value string) bool { return holdsCredential(value) || name == "Cookie" && value == "" })
	}
}

var credential = regexp.MustCompile(strings.Join([]string{
	previewurl.TokenPrefix, protocol.KeyPrefix, protocol.SandboxTokenPrefix, protocol.E2BKeyPrefix + "[0-9a-f]{40}",
}, "|"))

func holdsCredential(text string) bool {
	return credential.MatchString(text)
}

// confineCookies keeps a guest's cookies to its own host name, and away from the cookie that holds the token.
func confineCookies(header http.Header) {
	var kept []string
	for _, line := range header["Set-Cookie"] {
		parts := strings.Split(line, ";")
		if name, _, _ := strings.Cut(parts[0], "="); strings.TrimPrefix(strings.TrimSpace(name), secureCookiePrefix) == cookieName {
			continue
		}
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "domain")
		})
		kept = append(kept, strings.Join(append(parts[:1], attributes...), ";"))
	}
	header["Set-Cookie"] = kept
}
