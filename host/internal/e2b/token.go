package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/proto/protocol"
)

// An access token lets its holder act for one key, inside one sandbox. It is the key's hash and a signature of
// that hash and the sandbox's ID. So no token is stored, and each works for as long as its key and its sandbox do.

// A traffic token opens a sandbox's ports. It is a preview's token, which is empty if the ports are public, and then a dot
// and an access token for the code interpreter's contexts alone. The SDKs show no other token when they manage those.

const (
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"
	// contextsOnly follows the sandbox's ID in what a traffic token has signed.
	contextsOnly = " contexts"
)

type signer struct {
	secret []byte
	// searches limits the signed URLs that name no sandbox, since anyone can send one, and each is tried against all sandboxes.
	searches *rate.Limiter
}

func openSigner(file string) (*signer, error) {
	const size = 32
	secret, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		secret = make([]byte, size)
		_, _ = rand.Read(secret) // never fails
		err = durable.Replace(file, secret)
	}
	if err == nil && len(secret) != size {
		err = fmt.Errorf("%s is damaged; remove it, and E2B's clients get new tokens when they connect", file)
	}
	return &signer{secret, rate.NewLimiter(100, 200)}, err
}

func (s *signer) token(keyHash, sandboxID string) string {
	mac := hmac.New(sha256.New, s.secret)
	fmt.Fprint(mac, keyHash, " ", sandboxID)
	return fmt.Sprintf("%s%s-%x", protocol.SandboxTokenPrefix, keyHash, mac.Sum(nil)[:16])
}

// keyOf returns the hash of the key that a token acts for, if the token is one of the sandbox's.
func (s *signer) keyOf(token, sandboxID string) (keyHash string, ok bool) {
	keyHash, _, _ = strings.Cut(strings.TrimPrefix(token, protocol.SandboxTokenPrefix), "-")
	return keyHash, hmac.Equal([]byte(token), []byte(s.token(keyHash, sandboxID)))
}

func (s *signer) trafficToken(previewToken, keyHash, sandboxID string) string {
	return previewToken + "." + s.token(keyHash, sandboxID+contextsOnly)
}

func trafficTokenOf(r *http.Request) (previewToken, contextsToken string) {
	previewToken, contextsToken, _ = strings.Cut(r.Header.Get(trafficTokenHeader), ".")
	return previewToken, contextsToken
}

func showsSandboxToken(r *http.Request) bool {
	return strings.HasPrefix(r.Header.Get(accessTokenHeader), protocol.SandboxTokenPrefix)
}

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

var errNoToken = wire.Errorf(http.StatusUnauthorized,
	"the request needs the sandbox's access token in %s, or a signature made with it; connect to the sandbox to get one", accessTokenHeader)

// findSigner returns the sandbox and the key whose token has signed a URL. It tries all sandboxes if at is nil.
func (s *Server) findSigner(ctx context.Context, u signedURL, at *place) (_ *place, keyHash string, err error) {
	places := []*place{at}
	if at == nil {
		if !s.signer.searches.Allow() {
			return nil, "", wire.Errorf(http.StatusTooManyRequests, "the host gets too many signed URLs that name no sandbox; try again")
		}
		if places, err = s.directory.all(ctx); err != nil {
			return nil, "", err
		}
	}
	keys, err := s.host.Keys(ctx)
	if err != nil {
		return nil, "", wire.Errorf(http.StatusServiceUnavailable, "the host can't read its keys now; the operator's `waxvm key ls` says why")
	}
	hashes := map[string][]string{} // by project
	for _, key := range keys {
		if key.Session == "" {
			hashes[key.Project] = append(hashes[key.Project], key.Hash)
		}
	}
	for _, at := range places {
		for _, hash := range hashes[at.project] {
			if u.isSignedWith(s.signer.token(hash, at.id)) {
				return at, hash, nil
			}
		}
	}
	return nil, "", errNoToken
}
