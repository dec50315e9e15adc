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
	"github.com/waxvm/waxvm/host/internal/redact"
	"github.com/waxvm/waxvm/proto/protocol"
)

const (
	maxTokens      = 32 // in one request
	maxSecretBytes = 16 << 10
	minKeyBytes    = 12
	maxExactBasic  = 256
	byteOrderMark  = "\ufeff"
)

var tokenShape = regexp.MustCompile(fmt.Sprintf("%s[0-9a-f]{%d}", outbound.TokenPrefix, outbound.TokenDigits))

// credentialHeaders lists the headers in which any secret's token is swapped, in lower case. Servers often quote
// other headers in their errors. A token in another header is therefore swapped only if its secret names that
// header.
var credentialHeaders = []string{
	"authorization", "api-key", "apikey", "x-api-key", "x-api-token", "x-auth-key", "x-auth-token", "x-access-token",
	"x-goog-api-key", "ocp-apim-subscription-key", "x-subscription-token", "private-token", "job-token", "x-vault-token",
}

func mayCarry(header string, secret outbound.Secret) bool {
	return slices.Contains(credentialHeaders, strings.ToLower(header)) ||
		slices.ContainsFunc(secret.Headers, func(named string) bool { return strings.EqualFold(named, header) })
}

// A swap puts secrets in place of the tokens in one request.
type swap struct {
	link    *link
	request *http.Request
	secrets []outbound.Secret

	tokens   int               // how many it has replaced
	last     string            // the last of those, with its prefix
	values   map[string]string // by the secret's name
	redactor redact.Redactor   // turns the values back into the tokens
	skipped  string            // for the audit log: a token that was in another header
}

// swapTokens puts secrets in place of the tokens in a request's credential headers. It returns the redactor
// for the response, or nil if there was no token. If no secret is for this server, the request is unchanged.
func (l *link) swapTokens(r *http.Request, policy *outbound.Policy) (*redact.Redactor, error) {
	if !slices.ContainsFunc(policy.Secrets, l.mayReceive) {
		return nil, nil
	}
	s := &swap{link: l, request: r, secrets: policy.Secrets, values: map[string]string{}}
	for name, values := range r.Header {
		for i, sent := range values {
			swapped, err := replaceTokens(sent, func(before, token string) (string, error) { return s.replace(name, before, token) })
			if err != nil {
				return nil, err
			}
			if swapped != sent {
				values[i] = swapped
				s.redactBasic(sent, swapped)
			}
		}
	}
	if e, ok := r.Context().Value(entryKey{}).(*auditEntry); ok {
		e.secrets.Store(new(s.String()))
	}
	if s.tokens == 0 {
		return nil, nil
	}
	return &s.redactor, nil
}

// replace returns what to send in place of a token in a header, and of the text before that token.
func (s *swap) replace(header, before, token string) (_ string, err error) {
	var secret outbound.Secret
	if i := slices.IndexFunc(s.secrets, func(s outbound.Secret) bool { return slices.Contains(s.Tokens, token) }); i >= 0 {
		secret = s.secrets[i]
	}
	method := s.request.Method
	switch {
	case secret.Name == "" && !slices.ContainsFunc(s.secrets, func(s outbound.Secret) bool { return mayCarry(header, s) }):
		return before + token, nil
	case secret.Name == "":
		return "", refuse(http.StatusUnauthorized, "the request holds a token from an earlier boot or another session; "+
			"this boot's tokens are in /run/waxvm/secrets, and stable=true in --secret keeps one token for the session's life")
	case !mayCarry(header, secret):
		s.skipped = fmt.Sprintf("%s was not swapped in %.64s, for which the secret needs header=%.64[2]s", secret.Name, header)
		return before + token, nil
	case !s.link.mayReceive(secret):
		return "", refuse(http.StatusUnauthorized, "the secret %s is not for %s", secret.Name, s.link.Host)
	case !strings.HasSuffix(before, secret.Prefix):
		return "", refuse(http.StatusUnauthorized, "the token of the secret %s has lost its prefix %s; send the whole token", secret.Name, secret.Prefix)
	case strings.EqualFold(method, http.MethodTrace) || strings.EqualFold(method, "TRACK"):
		return "", refuse(http.StatusMethodNotAllowed, "%s can't carry a secret, since the server would send it back", method)
	case s.tokens == maxTokens:
		return "", refuse(http.StatusRequestHeaderFieldsTooLarge, "the request holds more than %d tokens", maxTokens)
	}
	s.tokens++
	s.last = secret.Prefix + token
	if s.values[secret.Name] == "" {
		if s.values[secret.Name], err = s.link.lookUp(s.request.Context(), secret); err != nil {
			return "", err
		}
		s.redactValue(s.values[secret.Name], s.last)
		if key, ok := strings.CutPrefix(s.values[secret.Name], secret.Prefix); ok && len(key) >= minKeyBytes {
			s.redactor.Add(key, token) // a server may quote the key without its prefix
		}
	}
	return strings.TrimSuffix(before, secret.Prefix) + s.values[secret.Name], nil
}

// redactValue makes the redactor replace value with token. If the value is "SCHEME KEY", "USER:KEY" or "KEY:WORD",
// a server may quote the key alone. So it also replaces the likely keys: the last field, and the longest field
// that is not a mail address.
func (s *swap) redactValue(value, token string) {
	s.redactor.Add(value, token)
	var last, longest string
	for last = range strings.FieldsFuncSeq(value, func(c rune) bool { return c == ' ' || c == ':' }) {
		if len(last) > len(longest) && !strings.Contains(last, "@") {
			longest = last
		}
	}
	for _, key := range []string{last, longest} {
		if len(key) >= minKeyBytes {
			s.redactor.Add(key, token)
		}
	}
}

// redactBasic adds redactions for a header that the server will read as Basic credentials.
func (s *swap) redactBasic(sent, swapped string) {
	_, credentials, isBasic := cutBasic(swapped)
	_, _, wasBasic := cutBasic(sent)
	switch {
	case isBasic && !wasBasic: // the value is base64 itself, and a server may quote it decoded
		s.redactValue(credentials, s.last)
	case isBasic && len(sent) <= maxExactBasic:
		// Quoted credentials come back exactly as the guest sent them. Longer credentials would let a guest make
		// the search slow. In those, only the secret's value is replaced, as in any other base64.
		swapped, sent = swapped[len("Basic "):], strings.TrimSpace(sent[len("Basic "):])
		s.redactor.AddExact(swapped, sent)
		s.redactor.AddExact(strings.TrimRight(swapped, "="), strings.TrimRight(sent, "="))
	}
}

// String returns the swap's part of the audit line.
func (s *swap) String() (text string) {
	if len(s.values) > 0 {
		text = " secrets=" + strings.Join(slices.Sorted(maps.Keys(s.values)), ",")
	}
	if s.skipped != "" {
		text += " (" + s.skipped + ")"
	}
	return text
}

// mayReceive reports whether a secret may be sent to the link's server.
func (l *link) mayReceive(secret outbound.Secret) bool { return l.matchesHost(secret.Hosts) }

func (l *link) matchesHost(patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return protocol.MatchHost(pattern, l.Host) })
}

// lookUp returns a secret's value, without any byte order mark or surrounding white space.
func (l *link) lookUp(ctx context.Context, secret outbound.Secret) (string, error) {
	value, err := "", fs.ErrNotExist
	if hook := l.gateway.config.Secret; hook != nil {
		value, err = hook(ctx, l.Session, secret.Name)
	}
	if errors.Is(err, fs.ErrNotExist) && secret.Stored != nil {
		var givenFor []string
		if value, givenFor, err = secret.Stored(); err == nil && !l.matchesHost(givenFor) {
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

// replaceTokens replaces everything that looks like a token in a header's value, or inside its Basic credentials.
// What replace returns takes the place of the token, and of the text before it since the previous token.
// replaceTokens stops at the first error.
func replaceTokens(value string, replace func(before, token string) (string, error)) (_ string, err error) {
	replaceIn := func(text string) string {
		var replaced strings.Builder
		for at := tokenShape.FindStringIndex(text); at != nil && err == nil; at = tokenShape.FindStringIndex(text) {
			var part string
			part, err = replace(text[:at[0]], text[at[0]:at[1]])
			replaced.WriteString(part)
			text = text[at[1]:]
		}
		return replaced.String() + text
	}
	if scheme, credentials, ok := cutBasic(value); !ok {
		value = replaceIn(value)
	} else if replaced := replaceIn(credentials); replaced != credentials {
		value = scheme + " " + base64.StdEncoding.EncodeToString([]byte(replaced))
	}
	return value, err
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
