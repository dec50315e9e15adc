package e2b

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/outbound"
)

const everyAddress = "0.0.0.0/0"

// A network says what a sandbox may connect to, in E2B's terms. The session's EgressNote keeps it, for describing the sandbox.
type network struct {
	AllowInternetAccess *bool `json:"allow_internet_access,omitempty"`
	egressRules
}

// egressRules are lists of names and addresses. What both have is allowed.
type egressRules struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
}

func networkIn(spec host.Spec) (n network) {
	_ = json.Unmarshal([]byte(spec.EgressNote), &n) // another program's note has no rules
	return n
}

// applyTo gives a spec the rules of the gateway that mean the same. All of the internet means the project's ceiling.
func (n network) applyTo(spec *host.Spec, ceiling []string) error {
	limit, err := outbound.ParseRules(ceiling)
	if err != nil {
		return err
	}
	for _, denied := range n.DenyOut {
		if denied != everyAddress && (denied != "::/0" || !slices.Contains(n.DenyOut, everyAddress)) {
			return wire.Unsupported(fmt.Sprintf("%.80q in denyOut, since it can deny only 0.0.0.0/0; deny that, and list names in allowOut", denied))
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
			return wire.Unsupported(fmt.Sprintf("%.80q in allowOut, since its gateway allows names and not addresses; give the name", allowed))
		}
		allow = append(allow, rulesFor(allowed, limit)...)
	}
	slices.Sort(allow)
	note, _ := json.Marshal(n) // strings can't fail
	spec.Allow, spec.EgressNote = slices.Compact(allow), string(note)
	return nil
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
	var rules host.Spec
	if err := n.applyTo(&rules, r.limits.Allow); err != nil {
		return reply{}, err
	}
	return noContent, b.session.Update(r.Context(), func(spec *host.Spec) { spec.Allow, spec.EgressNote = rules.Allow, rules.EgressNote })
}
