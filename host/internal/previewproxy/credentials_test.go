package previewproxy

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/waxvm/waxvm/host/internal/previewurl"
)

func FuzzNoCredentialReachesTheGuest(f *testing.F) {
	f.Add("a=1&waxvm%2dtoken=waxpv_1", "a=1;waxvm-preview=waxpv_1; b=2")
	f.Fuzz(func(t *testing.T, query, cookie string) {
		r := &http.Request{URL: &url.URL{RawQuery: query}, Header: http.Header{"Cookie": {cookie}, "Other": {cookie}}}
		removeCredentials(r)
		if r.URL.Query().Has(previewurl.TokenParameter) || holdsCredential(fmt.Sprint(r.Header)) {
			t.Errorf("the guest gets %q and %q", r.URL.RawQuery, r.Header)
		}
	})
}

func FuzzAGuestsCookieStaysOnItsHostName(f *testing.F) {
	f.Add("a=1; DOMAIN = previews.test; Path=/")
	f.Add(" waxvm-preview =x")
	f.Fuzz(func(t *testing.T, line string) {
		header := http.Header{"Set-Cookie": {line}}
		confineCookies(header)
		if cookie, err := http.ParseSetCookie(header.Get("Set-Cookie")); err == nil && (cookie.Domain != "" || cookie.Name == cookieName) {
			t.Errorf("%q became %q", line, header)
		}
	})
}
