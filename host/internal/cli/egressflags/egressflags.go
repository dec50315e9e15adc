// Package egressflags implements the flags that say what a guest may reach:
// --allow, --secret, --connect-to and --upstream-ca.
package egressflags

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/textfile"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/proto/protocol"
)

const maxUpstreamCA = 256 << 10

// Flags holds the egress flags of one command. Call Register, Parse, ReadFiles and Apply, in that order.
//
// --upstream-ca replaces the spec's certificates, and the other flags add to the spec.
// The value none clears that part of the spec, and the flag's earlier values too.
type Flags struct {
	// Temporary makes the flags last only until temporary flags are next applied to the session.
	// waxvm mcp sets it, so that deleting a flag from an agent's configuration takes the access away.
	Temporary bool

	// These are the values as they were typed.
	allow, secret, connectTo []string
	upstreamCA               string

	// These are set by Parse and ReadFiles.
	secrets []secret
	routes  map[string]string // from --connect-to
	pem     []byte            // from --upstream-ca
}

// Register adds the flags to a set.
func (f *Flags) Register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.allow, "allow", nil,
		"let the guest connect to `RULE`: HOST, *.HOST or * for HTTPS, HOST:PORT for another port, or tcp://HOST:PORT to pass any port through unread (repeatable)")
	flags.StringArrayVar(&f.secret, "secret", nil,
		"let the guest use a `SECRET` without seeing it: name=NAME,host=HOST,from-file=PATH puts a placeholder in $NAME, which waxvm replaces with "+
			"the file's text in HTTPS requests to HOST; further fields are header=NAME, prefix=TEXT, stable=true and env=false (repeatable)")
	flags.StringArrayVar(&f.connectTo, "connect-to", nil, "send an allowed name to another address, even a private one, by a `ROUTE` written HOST:PORT=ADDR:PORT (repeatable)")
	flags.StringVar(&f.upstreamCA, "upstream-ca", "", "also trust servers signed by the PEM certificates in `FILE`")
}

// Parse checks the flags' syntax, and reads no files. The host checks the rules again,
// but by then the command may have spent minutes building an image.
func (f *Flags) Parse() error {
	if _, err := outbound.ParseRules(afterNone(f.allow)); err != nil {
		return err
	}
	for _, text := range afterNone(f.secret) {
		s, err := parseSecret(text)
		if err != nil {
			return fmt.Errorf("--secret: %w; write %s", err, secretSyntax)
		}
		if f.HasSecret(s.Name) {
			return fmt.Errorf("--secret %s is given twice; for several hosts, repeat host= in one flag", s.Name)
		}
		f.secrets = append(f.secrets, s)
	}
	f.routes = map[string]string{}
	for _, text := range afterNone(f.connectTo) {
		from, to, ok := strings.Cut(text, "=")
		rule, err := outbound.ParseRule("tcp://" + from)
		if !ok || err != nil {
			return fmt.Errorf("invalid --connect-to %.300q: write HOST:PORT=ADDR:PORT", text)
		}
		// Spell the key as the host stores it, so that it replaces an earlier entry for the same address.
		f.routes[fmt.Sprintf("%s:%d", rule.Pattern, rule.Port)] = to
	}
	return nil
}

// ReadFiles reads the secrets' values and the certificates. Those files may be pipes,
// so it fails if a signal may have cut one short. The context must derive from [interrupt.Context].
func (f *Flags) ReadFiles(ctx context.Context) error {
	for i := range f.secrets {
		s := &f.secrets[i]
		if err := s.read(); err != nil {
			return fmt.Errorf("--secret %s: %w", s.Name, err)
		}
	}
	if f.upstreamCA != "" && f.upstreamCA != flagtype.None {
		text, err := textfile.Read(f.upstreamCA, maxUpstreamCA)
		if err != nil {
			return fmt.Errorf("--upstream-ca: %w", err)
		}
		f.pem = []byte(text + "\n")
	}
	if len(f.secrets) == 0 && len(f.pem) == 0 {
		return nil
	}
	return interrupt.Check(ctx)
}

func hasNone(values []string) bool { return slices.Contains(values, flagtype.None) }

// afterNone returns the values that follow the last none, or all of them if there is no none.
func afterNone(values []string) []string {
	for i, value := range slices.Backward(values) {
		if value == flagtype.None {
			return values[i+1:]
		}
	}
	return values
}

// Inherit copies from a snapshot's spec to a new session's each field that one of the flags will change,
// so that Apply has the snapshot's value to work on. The host fills in the fields that stay nil.
func (f *Flags) Inherit(spec *host.Spec, snapshot host.Spec) {
	if len(f.allow) > 0 {
		spec.Allow = snapshot.Allow
	}
	if len(f.secret) > 0 {
		spec.Secrets = snapshot.Secrets
	}
	if len(f.connectTo) > 0 {
		spec.ConnectTo = snapshot.ConnectTo
	}
	if f.upstreamCA != "" {
		spec.UpstreamCA = snapshot.UpstreamCA // temporary flags record the certificates that they replace
	}
}

// Apply changes a spec as the flags say. Temporary flags first undo the previous temporary flags.
// A field that the flags clear becomes empty rather than nil, because nil would mean the snapshot's value.
func (f *Flags) Apply(spec *host.Spec) {
	added := decodeAdditions(spec.EgressNote)
	if f.Temporary {
		added.undo(spec)
		added = f.additionsTo(*spec)
	} else {
		added.makePermanent(f)
	}
	spec.EgressNote = added.encode()
	f.addTo(spec)
}

func (f *Flags) addTo(spec *host.Spec) {
	if hasNone(f.allow) {
		spec.Allow = []string{}
	}
	for _, rule := range afterNone(f.allow) {
		if !slices.Contains(spec.Allow, rule) {
			spec.Allow = append(spec.Allow, rule)
		}
	}
	if hasNone(f.secret) {
		spec.Secrets = []host.Secret{}
	}
	for _, s := range f.secrets {
		spec.Secrets = slices.DeleteFunc(spec.Secrets, func(old host.Secret) bool { return old.Name == s.Name })
		spec.Secrets = append(spec.Secrets, s.Secret)
	}
	if hasNone(f.connectTo) || spec.ConnectTo == nil && len(f.routes) > 0 {
		spec.ConnectTo = map[string]string{}
	}
	maps.Copy(spec.ConnectTo, f.routes)
	if f.upstreamCA != "" {
		spec.UpstreamCA = append([]byte{}, f.pem...)
	}
}

// HasSecret reports whether a --secret flag gives the named secret, and so its value.
func (f *Flags) HasSecret(name string) bool {
	return slices.ContainsFunc(f.secrets, func(s secret) bool { return s.Name == name })
}

// HasSecrets reports whether any --secret flag gives a secret.
func (f *Flags) HasSecrets() bool { return len(f.secrets) > 0 }

// BlockedSecrets yields a secret's name and host for each host to which the spec allows no HTTPS.
// It yields nothing unless the flags have changed the rules or the secrets.
func (f *Flags) BlockedSecrets(spec host.Spec) iter.Seq2[string, string] {
	return func(yield func(name, pattern string) bool) {
		if len(f.secrets) == 0 && len(f.allow) == 0 {
			return
		}
		rules, _ := outbound.ParseRules(spec.Allow) // the host has accepted them
		for _, s := range spec.Secrets {
			for _, pattern := range s.Hosts {
				if !allowsHTTPS(rules, pattern) && !yield(s.Name, pattern) {
					return
				}
			}
		}
	}
}

// allowsHTTPS reports whether the rules allow HTTPS to at least one of the names that a pattern covers.
func allowsHTTPS(rules outbound.Rules, pattern string) bool {
	covers := func(wide, narrow string) bool { return protocol.MatchHost(wide, strings.Replace(narrow, "*", "x", 1)) }
	return slices.ContainsFunc(rules, func(r outbound.Rule) bool {
		return r.Protocol == outbound.ProtocolHTTPS && (covers(r.Pattern, pattern) || covers(pattern, r.Pattern))
	})
}
