package outbound

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// Protocol is how the gateway treats the connections that a Rule allows.
type Protocol int

// The protocols.
const (
	ProtocolHTTPS Protocol = iota + 1 // intercepted
	ProtocolHTTP                      // unencrypted, and inspected
	ProtocolTCP                       // passed through without inspection
)

// A Rule allows egress to one port of the names that match a pattern.
type Rule struct {
	Pattern  string // NAME, *.NAME or *, in lower case
	Port     uint16
	Protocol Protocol
}

// ParseRule reads PATTERN, PATTERN:PORT or tcp://PATTERN:PORT. Port 443, the default, is HTTPS and
// port 80 is HTTP, unless the rule starts with tcp://. It also takes https://PATTERN and http://PATTERN.
func ParseRule(text string) (Rule, error) {
	invalid := func(why string) (Rule, error) {
		return Rule{}, errkind.Invalid.Errorf("invalid egress rule %.300q: %s", text, why)
	}
	scheme, rest, hasScheme := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "://")
	if !hasScheme {
		scheme, rest = "", scheme
	}
	pattern, portText, hasPort := strings.Cut(strings.TrimSuffix(rest, "/"), ":")
	rule := Rule{Pattern: strings.TrimSuffix(pattern, "."), Port: 443, Protocol: ProtocolTCP}
	if scheme == "http" {
		rule.Port = 80
	}
	if hasPort {
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil || port == 0 {
			return invalid("the port must be from 1 to 65535, with nothing after it")
		}
		rule.Port = uint16(port)
	}
	switch {
	case !IsPattern(rule.Pattern):
		return invalid("give HOST, *.HOST or *, where HOST is an ASCII name, not an address or a path")
	case scheme == "tcp" && hasPort:
	case rule.Port == 443 && (scheme == "" || scheme == "https"):
		rule.Protocol = ProtocolHTTPS
	case rule.Port == 80 && (scheme == "" || scheme == "http"):
		rule.Protocol = ProtocolHTTP
	case scheme != "":
		return invalid("give HOST for HTTPS, HOST:80 for HTTP, or tcp://HOST:PORT")
	}
	return rule, nil
}

// IsPattern reports whether text is NAME, *.NAME or *, in lower case.
func IsPattern(text string) bool {
	return text == "*" || protocol.IsHostName(strings.TrimPrefix(text, "*."))
}

var headerName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// IsHeaderName reports whether a secret may name text as a header.
func IsHeaderName(text string) bool { return headerName.MatchString(text) }

var secretPrefix = regexp.MustCompile(`^[A-Za-z0-9._-]{0,32}$`)

// IsSecretPrefix reports whether a secret's tokens may start with text. Such a token needs no escaping in a URL, in
// JSON or in a shell, and can't split Basic credentials.
func IsSecretPrefix(text string) bool { return secretPrefix.MatchString(text) }

// Rules is an egress policy. A connection that no rule allows is denied.
type Rules []Rule

// ParseRules reads each of the texts with ParseRule.
func ParseRules(texts []string) (Rules, error) {
	rules := make(Rules, len(texts))
	for i, text := range texts {
		var err error
		if rules[i], err = ParseRule(text); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

// Protocol returns the protocol with which a port of a name is allowed, or zero if it is denied. The rule with the
// most specific pattern decides.
func (rules Rules) Protocol(name string, port uint16) (allowed Protocol) {
	best := -1
	for _, r := range rules {
		if length := len(strings.TrimPrefix(r.Pattern, "*")); r.Port == port && length > best && protocol.MatchHost(r.Pattern, name) {
			allowed, best = r.Protocol, length
		}
	}
	return allowed
}

// HasName reports whether any rule allows a name, on any port.
func (rules Rules) HasName(name string) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return protocol.MatchHost(r.Pattern, name) })
}

// Cover reports whether one of the rules allows all that another rule does. A rule that the gateway inspects
// does not cover one that passes through.
func (rules Rules) Cover(other Rule) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool {
		suffix, wild := strings.CutPrefix(r.Pattern, "*")
		return r.Port == other.Port && (r.Protocol == other.Protocol || r.Protocol == ProtocolTCP) &&
			(r.Pattern == other.Pattern || wild && strings.HasSuffix(other.Pattern, suffix))
	})
}
