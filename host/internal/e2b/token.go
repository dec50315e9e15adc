package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"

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

type signer struct{ secret []byte }

const secretSize = 32

func openSigner(s *storage, file string) (*signer, error) {
	secret, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		secret, err = createSecret(s, file)
	}
	if err == nil && len(secret) != secretSize {
		err = fmt.Errorf("%s is damaged; remove it, and E2B's clients get new tokens when they connect", file)
	}
	return &signer{secret}, err
}

// createSecret returns another node's secret, if that node has been quicker.
func createSecret(s *storage, file string) ([]byte, error) {
	unlock, err := s.lock(context.Background(), "secret")
	if err != nil {
		return nil, err
	}
	defer unlock()
	secret, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		secret = make([]byte, secretSize)
		_, _ = rand.Read(secret) // never fails
		err = s.replace(file, secret)
	}
	return secret, err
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

var errNoToken = wire.Errorf(http.StatusUnauthorized,
	"the request needs the sandbox's access token in %s, or a signature made with it; connect to the sandbox to get one", accessTokenHeader)
