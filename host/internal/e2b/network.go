package e2b

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/outbound"
)

const (
	everyAddress = "0.0.0.0/0"
	maxNames     = 500 // each can become two of the gateway's rules
)

// A network says what a sandbox may connect to, in E2B's terms.
type network struct {
	AllowInternetAccess *bool `json:"allow_internet_access,omitempty"`
	egressRules
}

// egressRules are lists of names and addresses. What both have is allowed.
type egressRules struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
}

// networkOf describes the rules that a session has now, which the operator may have changed.
func networkOf(spec host.Spec, s settings) network {
	n := network{AllowInternetAccess: s.Internet}
	if s.DenyAll {
		n.DenyOut = []string{everyAddress}
	}
	if s.DenyAll || isFalse(s.Internet) {
		n.AllowOut = slices.DeleteFunc(slices.Clone(spec.Allow), func(rule string) bool {
			name, isHTTP := strings.CutSuffix(rule, ":80")
			return isHTTP && slices.Contains(spec.Allow, name)
		})
	}
	return n
}

// gatewayRules returns the rules of the gateway that mean the same. All of the internet means the project's ceiling.
// The result is never nil, which would take a snapshot's rules.
func (n network) gatewayRules(ceiling []string) ([]string, error) {
	limit, err := outbound.ParseRules(ceiling)
	if err != nil {
		return nil, err
	}
	if len(n.AllowOut)+len(n.DenyOut) > maxNames {
		return nil, wire.Errorf(http.StatusBadRequest, "allowOut and denyOut can have %d entries; use a pattern such as *.example.com", maxNames)
	}
	for _, denied := range n.DenyOut {
		if denied != everyAddress && (denied != "::/0" || !slices.Contains(n.DenyOut, everyAddress)) {
			return nil, wire.Unsupported(fmt.Sprintf("%.80q in denyOut, since it can deny only 0.0.0.0/0; deny that, and list names in allowOut", denied))
		}
	}
	allow := []string{}
	if isOpen := !slices.Contains(n.DenyOut, everyAddress) && !isFalse(n.AllowInternetAccess); isOpen || slices.Contains(n.AllowOut, everyAddress) {
		allow = append(allow, ceiling...)
	}
	for _, allowed := range n.AllowOut {
		if allowed == everyAddress {
			continue
		}
		if _, err := netip.ParseAddr(strings.Split(allowed, "/")[0]); err == nil {
			return nil, wire.Unsupported(fmt.Sprintf("%.80q in allowOut, since its gateway allows names and not addresses; give the name", allowed))
		}
		for _, rule := range rulesFor(allowed, limit) {
			if !slices.Contains(allow, rule) {
				allow = append(allow, rule)
			}
		}
	}
	return allow, nil
}

// noteIn keeps what [networkOf] can't tell from the gateway's rules.
func (n network) noteIn(s *settings) {
	s.Internet, s.DenyAll = n.AllowInternetAccess, len(n.DenyOut) > 0
}

// rulesFor allows a name over HTTPS and over HTTP, as far as the ceiling does. If the ceiling covers neither, or the text is
// a rule with a port of its own, the text itself is the rule, and the host judges it.
func rulesFor(name string, ceiling outbound.Rules) (rules []string) {
	for _, text := range []string{name, name + ":80"} {
		if rule, err := outbound.ParseRule(text); err == nil && ceiling.Cover(rule) {
			rules = append(rules, text)
		}
	}
	if len(rules) == 0 {
		return []string{name}
	}
	return rules
}

// updateNetwork replaces all of a sandbox's rules.
func updateNetwork(r request, b *sandbox, n network) (reply, error) {
	allow, err := n.gatewayRules(r.limits.Allow)
	if err != nil {
		return reply{}, err
	}
	return noContent, b.update(r.Context(), func(spec *host.Spec, s *settings) {
		spec.Allow = allow
		n.noteIn(s)
	})
}
