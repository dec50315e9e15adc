package egressflags

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/waxvm/waxvm/host"
)

// additions records what temporary flags added to a session's egress policy, so that the next temporary flags
// can undo it. The record is stored in the spec's EgressNote, so it changes atomically with the policy.
type additions struct {
	Allow   []string `json:"allow,omitempty"`
	Secrets []string `json:"secrets,omitempty"` // names; undo can't restore a secret that was replaced, since its value is gone

	// These hold the values that the flags replaced. An empty string means that there was no value.
	ConnectTo  map[string]string `json:"connect_to,omitempty"`
	UpstreamCA *string           `json:"upstream_ca,omitempty"`
}

// decodeAdditions parses an EgressNote. A note that is empty, or that another program wrote, has no additions.
func decodeAdditions(note string) (a additions) {
	if json.Unmarshal([]byte(note), &a) != nil {
		return additions{}
	}
	return a
}

func (a *additions) encode() string {
	if len(a.Allow)+len(a.Secrets)+len(a.ConnectTo) == 0 && a.UpstreamCA == nil {
		return "{}" // for a new session, an empty note would mean the snapshot's note
	}
	text, _ := json.Marshal(a) // strings can't fail to encode
	return string(text)
}

// additionsTo returns what the flags would add to a spec. It does not record what none clears, so undo won't restore that.
func (f *Flags) additionsTo(spec host.Spec) additions {
	a := additions{ConnectTo: map[string]string{}}
	for _, rule := range afterNone(f.allow) {
		if hasNone(f.allow) || !slices.Contains(spec.Allow, rule) {
			a.Allow = append(a.Allow, rule)
		}
	}
	for _, s := range f.secrets {
		a.Secrets = append(a.Secrets, s.Name)
	}
	if hasNone(f.connectTo) {
		spec.ConnectTo = nil
	}
	for from := range f.routes {
		a.ConnectTo[from] = spec.ConnectTo[from]
	}
	if len(f.pem) > 0 {
		a.UpstreamCA = new(string(spec.UpstreamCA))
	}
	return a
}

// undo removes the additions from a spec, and restores the values that they replaced.
// If a setting has since been removed from the spec, it stays removed.
func (a *additions) undo(spec *host.Spec) {
	spec.Allow = slices.DeleteFunc(spec.Allow, func(rule string) bool { return slices.Contains(a.Allow, rule) })
	spec.Secrets = slices.DeleteFunc(spec.Secrets, func(s host.Secret) bool { return slices.Contains(a.Secrets, s.Name) })
	for from, old := range a.ConnectTo {
		if old == "" {
			delete(spec.ConnectTo, from)
		} else if spec.ConnectTo[from] != "" {
			spec.ConnectTo[from] = old
		}
	}
	if a.UpstreamCA != nil && len(spec.UpstreamCA) > 0 {
		spec.UpstreamCA = []byte(*a.UpstreamCA)
	}
}

// makePermanent drops from the record every setting that f gives or clears, so that a later undo leaves it alone.
func (a *additions) makePermanent(f *Flags) {
	a.Allow = slices.DeleteFunc(a.Allow, func(rule string) bool {
		return hasNone(f.allow) || slices.Contains(f.allow, rule)
	})
	a.Secrets = slices.DeleteFunc(a.Secrets, func(name string) bool {
		return hasNone(f.secret) || f.HasSecret(name)
	})
	maps.DeleteFunc(a.ConnectTo, func(from, _ string) bool {
		return hasNone(f.connectTo) || f.routes[from] != ""
	})
	if f.upstreamCA != "" {
		a.UpstreamCA = nil
	}
}
