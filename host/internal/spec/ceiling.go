//go:build linux

package spec

import (
	"bytes"
	"slices"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// An Author is who asks for a spec.
type Author int

// The authors. The zero value is the one that may do less.
const (
	Key Author = iota
	Operator
)

// authorize checks that an author may replace a session's egress policy, and returns the new policy as it is to be stored.
// For a new session, before has only the KeyRules of what the session is copied from.
//
// A key can keep or drop what the operator has set, but can add no connect-to entry or upstream CA.
// Each rule that it adds must be within the project's ceiling, and stays bound by the ceiling.
func (r Resolver) authorize(by Author, before, after state.Egress) (state.Egress, error) {
	after.KeyRules = nil
	for _, rule := range after.Allow {
		addedByKey := by == Key && !slices.Contains(before.Allow, rule)
		if addedByKey && r.isAboveCeiling(rule) {
			return after, errkind.Permission.Errorf(
				"the rule %.300q is outside the project's ceiling for egress; leave it out, or ask the operator for `waxvm project update --allow`", rule)
		}
		if addedByKey || slices.Contains(before.KeyRules, rule) {
			after.KeyRules = append(after.KeyRules, rule)
		}
	}
	if by == Operator {
		return after, nil
	}
	for from, to := range after.ConnectTo {
		if before.ConnectTo[from] != to {
			return after, errkind.Permission.Errorf("only the operator can give a session the connect-to entry for %s; leave it out, with --connect-to none", from)
		}
	}
	if len(after.UpstreamCA) > 0 && !bytes.Equal(before.UpstreamCA, after.UpstreamCA) {
		return after, errkind.Permission.Errorf("only the operator can give a session an upstream CA; leave it out, with --upstream-ca none")
	}
	return after, nil
}

// AuthorizeCopy is authorize for a new session that gets another session's policy unchanged.
func (r Resolver) AuthorizeCopy(by Author, policy state.Egress) (state.Egress, error) {
	return r.authorize(by, state.Egress{KeyRules: policy.KeyRules}, policy)
}

// WithinCeiling returns a policy without those of a key's rules that the project's ceiling no longer covers.
func (r Resolver) WithinCeiling(policy state.Egress) state.Egress {
	policy.Allow = slices.DeleteFunc(slices.Clone(policy.Allow), func(rule string) bool {
		return slices.Contains(policy.KeyRules, rule) && r.isAboveCeiling(rule)
	})
	return policy
}

func (r Resolver) isAboveCeiling(text string) bool {
	rule, err := outbound.ParseRule(text)
	return err != nil || !r.Ceiling().Cover(rule)
}
