package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/proto/protocol"
)

// none, as a flag's value, clears what the spec has, and what the flag was given before.
const none = "none"

const maxUpstreamCA = 256 << 10

// egressFlags say what a guest may reach. All but --upstream-ca add to what the spec has.
type egressFlags struct {
	allow, secret, connectTo []string
	upstreamCA               string
	// temporary marks the flags of an mcp line, which last only while the line has them.
	temporary bool

	// These are set by prepare.
	secrets []secret
	routes  map[string]string
	pem     []byte
}

func (f *egressFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.allow, "allow", nil, "allow egress by `RULE`: HOST, *.HOST, *, HOST:PORT or tcp://HOST:PORT (repeatable), or none")
	flags.StringArrayVar(&f.secret, "secret", nil, "give the guest a token for a `SECRET`: "+secretSyntax+" (repeatable), or none")
	flags.StringArrayVar(&f.connectTo, "connect-to", nil, "dial another address for an allowed name: `HOST:PORT=ADDR:PORT` (repeatable), or none")
	flags.StringVar(&f.upstreamCA, "upstream-ca", "", "also trust servers signed by the PEM certificates in `FILE`, or none")
}

// prepare checks the flags, and reads the files that they name.
func (f *egressFlags) prepare() error {
	if _, err := outbound.ParseRules(sinceNone(f.allow)); err != nil {
		return err
	}
	for _, text := range sinceNone(f.secret) {
		s, err := parseSecret(text)
		if err != nil {
			return fmt.Errorf("--secret: %w; write %s", err, secretSyntax)
		}
		if f.gives(s.Name) {
			return fmt.Errorf("--secret %s is given twice; for several hosts, repeat host= in one flag", s.Name)
		}
		if err := s.read(); err != nil {
			return fmt.Errorf("--secret %s: %w", s.Name, err)
		}
		f.secrets = append(f.secrets, s)
	}
	f.routes = map[string]string{}
	for _, text := range sinceNone(f.connectTo) {
		from, to, ok := strings.Cut(text, "=")
		rule, err := outbound.ParseRule("tcp://" + from)
		if !ok || err != nil {
			return fmt.Errorf("invalid --connect-to %.300q: write HOST:PORT=ADDR:PORT", text)
		}
		f.routes[fmt.Sprintf("%s:%d", rule.Pattern, rule.Port)] = to // as the spec spells it
	}
	if f.upstreamCA != "" && f.upstreamCA != none {
		text, err := readText(f.upstreamCA, maxUpstreamCA)
		if err != nil {
			return fmt.Errorf("--upstream-ca: %w", err)
		}
		f.pem = []byte(text + "\n")
	}
	return nil
}

// sinceNone returns the values after the last none.
func sinceNone(values []string) []string {
	for slices.Contains(values, none) {
		values = values[slices.Index(values, none)+1:]
	}
	return values
}

// apply adds the flags to a spec. Temporary flags take the place of the last temporary ones.
func (f *egressFlags) apply(spec *host.Spec) {
	added := readAdditions(spec.EgressNote)
	if f.temporary {
		added.undo(spec)
		added = f.additionsTo(*spec)
	} else {
		added.forget(f)
	}
	spec.EgressNote = added.note()
	f.add(spec)
}

func (f *egressFlags) add(spec *host.Spec) {
	if slices.Contains(f.allow, none) {
		spec.Allow = []string{}
	}
	for _, rule := range sinceNone(f.allow) {
		if !slices.Contains(spec.Allow, rule) {
			spec.Allow = append(spec.Allow, rule)
		}
	}
	if slices.Contains(f.secret, none) {
		spec.Secrets = []host.Secret{}
	}
	for _, s := range f.secrets {
		spec.Secrets = append(slices.DeleteFunc(spec.Secrets, secretNamed(s.Name)), s.Secret)
	}
	if slices.Contains(f.connectTo, none) || spec.ConnectTo == nil {
		spec.ConnectTo = map[string]string{}
	}
	maps.Copy(spec.ConnectTo, f.routes)
	if f.upstreamCA != "" {
		spec.UpstreamCA = append([]byte{}, f.pem...)
	}
}

func secretNamed(name string) func(host.Secret) bool {
	return func(s host.Secret) bool { return s.Name == name }
}

// gives reports whether the flags have a secret, and so its value.
func (f *egressFlags) gives(name string) bool {
	return slices.ContainsFunc(f.secrets, func(s secret) bool { return s.Name == name })
}

// warnOfUnusedSecrets names each secret's hosts that the rules don't allow, if the flags have changed either.
func (f *egressFlags) warnOfUnusedSecrets(v *voice, spec host.Spec) {
	if len(f.secrets)+len(f.allow) == 0 {
		return
	}
	rules, _ := outbound.ParseRules(spec.Allow) // the host has accepted them
	for _, s := range spec.Secrets {
		for _, pattern := range s.Hosts {
			if !allowsHTTPS(rules, pattern) {
				v.warn(fmt.Sprintf("the secret %s is for %s, to which no rule allows HTTPS; add --allow %s", s.Name, pattern, shellWord(pattern)))
			}
		}
	}
}

// allowsHTTPS reports whether HTTPS is allowed to any of the names that a pattern covers.
func allowsHTTPS(rules outbound.Rules, pattern string) bool {
	covers := func(wide, narrow string) bool { return protocol.MatchHost(wide, strings.Replace(narrow, "*", "x", 1)) }
	return slices.ContainsFunc(rules, func(r outbound.Rule) bool {
		return r.Protocol == outbound.ProtocolHTTPS && (covers(r.Pattern, pattern) || covers(pattern, r.Pattern))
	})
}

// mentionRefusals tells what a guest was denied during a call, and the flag that would allow it.
func mentionRefusals(v *voice, session string, result *host.Result) {
	command := ""
	if session != "" {
		command = "waxvm update " + session + " "
	}
	for _, rule := range result.EgressDenied {
		v.warn(fmt.Sprintf("the guest was refused %s; allow it with: %s--allow %s", rule, command, shellWord(rule)))
	}
}
