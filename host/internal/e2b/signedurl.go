package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A signedURL lets its holder read or write one file. A client signs it by itself, with an access token.
type signedURL struct{ path, operation, user, expiry, signature string }

func parseSignedURL(r *http.Request) (signedURL, error) {
	query := r.URL.Query()
	u := signedURL{query.Get("path"), "read", query.Get("username"), query.Get("signature_expiration"), query.Get("signature")}
	if r.Method == http.MethodPost {
		u.operation = "write"
	}
	if u.signature == "" || strings.Contains(u.user, ":") { // with a colon, another request could have the same signed text
		return u, errNoToken
	}
	if expiry, err := strconv.ParseInt(u.expiry, 10, 64); u.expiry != "" && (err != nil || expiry < time.Now().Unix()) {
		return u, wire.Errorf(http.StatusUnauthorized, "signature is already expired")
	}
	return u, nil
}

func (u signedURL) isSignedWith(token string) bool {
	fields := []string{u.path, u.operation, u.user, token}
	if u.expiry != "" {
		fields = append(fields, u.expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(fields, ":")))
	return hmac.Equal([]byte(u.signature), []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum[:])))
}

// newSignatureLimiter limits wrong signatures, since anyone can send one, and each is tried against many tokens.
// Each sandbox has a limiter, and the URLs that name no sandbox share one.
func newSignatureLimiter() *rate.Limiter { return rate.NewLimiter(100, 100) }

// findSigner returns the sandbox and the key whose token has signed a URL. It tries all sandboxes if at is nil.
func (s *Server) findSigner(ctx context.Context, u signedURL, at *place) (_ *place, keyHash string, err error) {
	limiter := s.wrongSignatures
	if at != nil {
		limiter = at.wrongSignatures
	}
	if limiter.Tokens() < 1 {
		return nil, "", wire.Errorf(http.StatusTooManyRequests, "the host is getting too many URLs with a wrong signature; try again")
	}
	keys, err := s.host.Keys(ctx)
	if err != nil {
		return nil, "", wire.Errorf(http.StatusServiceUnavailable, "the host can't read its keys now; the operator's `waxvm key ls` says why")
	}
	hashes := map[string][]string{} // by project
	for _, key := range keys {
		hashes[key.Project] = append(hashes[key.Project], key.Hash)
	}
	hasSigned := func(id, project string) bool {
		i := slices.IndexFunc(hashes[project], func(hash string) bool { return u.isSignedWith(s.signer.token(hash, id)) })
		if i >= 0 {
			keyHash = hashes[project][i]
		}
		return i >= 0
	}
	if at == nil {
		if at, err = s.directory.search(ctx, hasSigned); at != nil || err != nil {
			return at, keyHash, err
		}
	} else if hasSigned(at.id, at.project) {
		return at, keyHash, nil
	}
	limiter.Reserve()
	return nil, "", errNoToken
}
