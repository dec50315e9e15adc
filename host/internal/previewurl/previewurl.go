// Package previewurl writes and reads the addresses of previews, which are SCHEME://PORT-ID.DOMAIN[:PORT].
package previewurl

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

const (
	// TokenPrefix starts every preview's token.
	TokenPrefix = "waxpv_"
	// TokenParameter is the query parameter that holds the token in a link.
	TokenParameter = "waxvm-token"
	// MaxTokens is how many tokens one visit can show.
	MaxTokens = 8
)

// A Base is where previews are served.
type Base struct {
	Secure bool // HTTPS
	Domain string
	port   string // with its colon; empty for the scheme's own
}

// ParseBase reads SCHEME://DOMAIN[:PORT].
func ParseBase(text string) (Base, error) {
	const longestLabel = len("65535-") + 26
	u, err := url.Parse(strings.TrimSuffix(strings.ToLower(text), "/"))
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.String() != u.Scheme+"://"+u.Host ||
		!protocol.IsHostName(strings.Repeat("a", longestLabel)+"."+u.Hostname()) {
		return Base{}, errkind.Invalid.Errorf("previews can't be served at %.300q: give https://DOMAIN or https://DOMAIN:PORT, with a name and not an address", text)
	}
	base := Base{Secure: u.Scheme == "https", Domain: u.Hostname()}
	if !base.Secure && !IsLocal(base.Domain) { // a browser would also send none of the headers that guard the token
		return Base{}, errkind.Invalid.Errorf("%.300q would carry tokens unencrypted; use https://, since http:// is only for names under localhost", text)
	}
	if port := u.Port(); port != "" && port != map[string]string{"https": "443", "http": "80"}[u.Scheme] {
		base.port = ":" + port
	}
	return base, nil
}

// IsLocal reports whether browsers take the names under a domain to be this machine's.
func IsLocal(domain string) bool { return strings.HasSuffix("."+domain, ".localhost") }

// Origin returns the origin of a preview, as a browser writes it.
func (b Base) Origin(sessionID string, port uint16) string {
	scheme := "http"
	if b.Secure {
		scheme = "https"
	}
	return scheme + "://" + b.Host(sessionID, port)
}

// Host returns the value of the Host header in a request to a preview.
func (b Base) Host(sessionID string, port uint16) string {
	return fmt.Sprintf("%d-%s.%s", port, sessionID, b.Authority())
}

// Authority returns DOMAIN, or DOMAIN:PORT.
func (b Base) Authority() string { return b.Domain + b.port }

// Link returns the address at which to open a preview. The token may be empty.
func (b Base) Link(sessionID string, port uint16, token string) string {
	if token == "" {
		return b.Origin(sessionID, port) + "/"
	}
	return b.Origin(sessionID, port) + "/?" + TokenParameter + "=" + token
}

var hostSyntax = regexp.MustCompile(`^([1-9][0-9]{0,4})-([a-z2-7]{26})\.([^:]+?)\.?(?::[0-9]+)?$`)

// ParseHost returns the preview that the value of a Host header names, if it names one.
func (b Base) ParseHost(host string) (sessionID string, port uint16, ok bool) {
	parts := hostSyntax.FindStringSubmatch(strings.ToLower(host))
	if parts == nil || parts[3] != b.Domain {
		return "", 0, false
	}
	number, err := strconv.ParseUint(parts[1], 10, 16)
	return parts[2], uint16(number), err == nil
}
