package cli

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/waxvm/waxvm/host"
)

// additions records what the last mcp line added to a session's egress policy, so that the next line can take
// it out again. The record is the spec's EgressNote, so it changes in one step with the policy.
type additions struct {
	Allow   []string `json:"allow,omitempty"`
	Secrets []string `json:"secrets,omitempty"` // by name; one that the line replaced has lost its value, and goes too

	// These hold what the line replaced, which is empty if there was nothing.
	ConnectTo  map[string]string `json:"connect_to,omitempty"`
	UpstreamCA *string           `json:"upstream_ca,omitempty"`
}

// readAdditions takes a note that is empty, or another program's, as no additions.
func readAdditions(note string) (a additions) {
	if json.Unmarshal([]byte(note), &a) != nil {
		return additions{}
	}
	return a
}

func (a *additions) note() string {
	if len(a.Allow)+len(a.Secrets)+len(a.ConnectTo) == 0 && a.UpstreamCA == nil {
		return "{}" // an empty note would mean the snapshot's
	}
	text, _ := json.Marshal(a) // it has only strings
	return string(text)
}

// additionsTo returns what the flags would add to a spec. What they clear with none is gone for good.
func (f *egressFlags) additionsTo(spec host.Spec) additions {
	a := additions{ConnectTo: map[string]string{}}
	for _, rule := range sinceNone(f.allow) {
		if slices.Contains(f.allow, none) || !slices.Contains(spec.Allow, rule) {
			a.Allow = append(a.Allow, rule)
		}
	}
	for _, s := range f.secrets {
		a.Secrets = append(a.Secrets, s.Name)
	}
	if slices.Contains(f.connectTo, none) {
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

// undo takes the additions out of a spec, and puts back what they replaced.
// It restores nothing that has been removed from the spec since.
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

// forget drops from the record whatever the flags of a create or an update give or clear, so that it lasts.
func (a *additions) forget(f *egressFlags) {
	a.Allow = slices.DeleteFunc(a.Allow, func(rule string) bool {
		return slices.Contains(f.allow, none) || slices.Contains(f.allow, rule)
	})
	a.Secrets = slices.DeleteFunc(a.Secrets, func(name string) bool {
		return slices.Contains(f.secret, none) || f.gives(name)
	})
	maps.DeleteFunc(a.ConnectTo, func(from, _ string) bool {
		return slices.Contains(f.connectTo, none) || f.routes[from] != ""
	})
	if f.upstreamCA != "" {
		a.UpstreamCA = nil
	}
}
