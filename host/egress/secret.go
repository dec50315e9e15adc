package egress

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/waxvm/waxvm/host/internal/outbound"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxTokens      = 32 // in one request
	maxSecretBytes = 16 << 10
	byteOrderMark  = "\ufeff"
)

var tokenShape = regexp.MustCompile(fmt.Sprintf("%s[0-9a-f]{%d}", outbound.TokenPrefix, outbound.TokenDigits))

// echoedHeader matches the headers that ordinary servers send back, and that would return a secret to the guest.
var echoedHeader = regexp.MustCompile(`(?i)^(origin|access-control-request-.*|traceparent|tracestate|idempotency-key|.*(request|correlation|trace)-?id)$`)

// swapTokens puts secrets in place of the tokens in a request's headers. A server that has no
// secret gets the request as it is.
func (l *link) swapTokens(r *http.Request, policy *outbound.Policy) error {
	if !slices.ContainsFunc(policy.Secrets, l.mayHave) {
		return nil
	}
	values := map[string]string{} // by the secret's name
	tokens := 0
	err := replaceTokens(r.Header, func(token string) (_ string, err error) {
		i := slices.IndexFunc(policy.Secrets, func(s outbound.Secret) bool { return slices.Contains(s.Tokens, token) })
		switch tokens++; {
		case i < 0:
			return "", refuse(http.StatusUnauthorized, "the request holds a token from an earlier boot or another session; "+
				"this boot's tokens are in /run/waxvm/secrets")
		case !l.mayHave(policy.Secrets[i]):
			return "", refuse(http.StatusUnauthorized, "the secret %s is not for %s", policy.Secrets[i].Name, l.Host)
		case strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK"):
			return "", refuse(http.StatusMethodNotAllowed, "%s can't carry a secret, since the server would send it back", r.Method)
		case tokens > maxTokens:
			return "", refuse(http.StatusRequestHeaderFieldsTooLarge, "the request holds more than %d tokens", maxTokens)
		}
		secret := policy.Secrets[i]
		if values[secret.Name] == "" {
			values[secret.Name], err = l.lookUp(r.Context(), secret)
		}
		return values[secret.Name], err
	})
	if e, ok := r.Context().Value(entryKey{}).(*entry); ok && err == nil && len(values) > 0 {
		e.secrets.Store(new(strings.Join(slices.Sorted(maps.Keys(values)), ",")))
	}
	return err
}

// mayHave reports whether the link's server is one that a secret is for.
func (l *link) mayHave(secret outbound.Secret) bool { return l.isAmong(secret.Hosts) }

func (l *link) isAmong(patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return pb.MatchHost(pattern, l.Host) })
}

// lookUp returns a secret's value, without what an editor or a shell may have put around it.
func (l *link) lookUp(ctx context.Context, secret outbound.Secret) (string, error) {
	value, err := "", fs.ErrNotExist
	if hook := l.gateway.config.Secret; hook != nil {
		value, err = hook(ctx, l.Session, secret.Name)
	}
	if errors.Is(err, fs.ErrNotExist) && secret.Stored != nil {
		var givenFor []string
		if value, givenFor, err = secret.Stored(); err == nil && !l.isAmong(givenFor) {
			return "", refuse(http.StatusBadGateway, "the value of the secret %s was given for other hosts than %s; give it a value again", secret.Name, l.Host)
		}
	}
	value = strings.Trim(strings.TrimPrefix(value, byteOrderMark), " \t\r\n")
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && value == "":
		return "", refuse(http.StatusBadGateway, "the host has no value for the secret %s", secret.Name)
	case err != nil:
		return "", refuse(http.StatusBadGateway, "the host failed to look up the secret %s", secret.Name)
	case len(value) > maxSecretBytes || !httpguts.ValidHeaderFieldValue(value):
		return "", refuse(http.StatusBadGateway, "the value of the secret %s can't go in a header: "+
			"it must be one line of at most %d KiB, with no control characters", secret.Name, maxSecretBytes>>10)
	}
	return value, nil
}

// replaceTokens replaces all that has a token's shape in the headers' values, and inside Basic
// credentials. It stops at the first error.
func replaceTokens(header http.Header, replace func(token string) (string, error)) (err error) {
	replaceIn := func(text string) string {
		return tokenShape.ReplaceAllStringFunc(text, func(token string) (value string) {
			if err == nil {
				value, err = replace(token)
			}
			return value
		})
	}
	for name, values := range header {
		if echoedHeader.MatchString(name) {
			continue
		}
		for i, value := range values {
			if scheme, credentials, ok := cutBasic(value); ok && tokenShape.MatchString(credentials) {
				values[i] = scheme + " " + base64.StdEncoding.EncodeToString([]byte(replaceIn(credentials)))
			} else {
				values[i] = replaceIn(value)
			}
		}
	}
	return err
}

// cutBasic decodes "Basic BASE64", with or without padding.
func cutBasic(value string) (scheme, credentials string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", "", false
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " ="))
	return scheme, string(decoded), err == nil
}
