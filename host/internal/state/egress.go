//go:build linux

package state

import (
	"slices"
)

// Egress is a session's policy for its outbound connections.
type Egress struct {
	Allow      []string          `json:"allow,omitempty"`
	Secrets    []Secret          `json:"secrets,omitempty"`
	ConnectTo  map[string]string `json:"connect_to,omitempty"`
	UpstreamCA []byte            `json:"upstream_ca,omitempty"`
	EgressNote string            `json:"egress_note,omitempty"`
	KeyRules   []string          `json:"allowed_by_key,omitempty"` // the rules in Allow that a key added, to which the project's ceiling applies
}

// Secret describes a secret. Its value is stored separately, as a SecretValue.
type Secret struct {
	Name    string   `json:"name"`
	Hosts   []string `json:"hosts"`
	NoEnv   bool     `json:"no_env,omitempty"`
	Headers []string `json:"headers,omitempty"`
	Prefix  string   `json:"prefix,omitempty"`
	Stable  bool     `json:"stable,omitempty"`
}

// Secret returns the policy's secret of that name.
func (e Egress) Secret(name string) (_ Secret, ok bool) {
	i := slices.IndexFunc(e.Secrets, func(s Secret) bool { return s.Name == name })
	if i < 0 {
		return Secret{}, false
	}
	return e.Secrets[i], true
}
