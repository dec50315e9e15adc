//go:build linux

package engine

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The limits of an egress policy.
const (
	maxRules      = 1024 // and as many connect-to entries, and hosts of a secret
	maxSecrets    = 64
	maxSecretSize = 16 << 10
	maxHeaders    = 16 // that a secret names
	maxUpstreamCA = 256 << 10
	maxEgressNote = 1 << 20
)

var secretName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)

// checkEgress returns the stored form of a spec's policy.
func checkEgress(spec *pb.Spec) (state.Egress, error) {
	egress := state.Egress{Allow: spec.GetAllow(), UpstreamCA: spec.GetUpstreamCa(), EgressNote: spec.GetEgressNote()}
	switch {
	case len(spec.GetAllow()) > maxRules || len(spec.GetConnectTo()) > maxRules || len(spec.GetSecrets()) > maxSecrets:
		return egress, errkind.Invalid.Errorf("the limits are %d egress rules, %[1]d connect-to entries and %d secrets", maxRules, maxSecrets)
	case len(egress.UpstreamCA) > maxUpstreamCA:
		return egress, errkind.Invalid.Errorf("the upstream CA has %d bytes, and the limit is %d", len(egress.UpstreamCA), maxUpstreamCA)
	case len(egress.UpstreamCA) > 0 && !x509.NewCertPool().AppendCertsFromPEM(egress.UpstreamCA):
		return egress, errkind.Invalid.Errorf("the upstream CA holds no PEM certificate")
	case strings.Contains(string(egress.UpstreamCA), "PRIVATE KEY"):
		return egress, errkind.Invalid.Errorf("the upstream CA holds a private key; give only its certificate")
	case len(egress.EgressNote) > maxEgressNote:
		return egress, errkind.Invalid.Errorf("the egress note has %d bytes, and the limit is %d", len(egress.EgressNote), maxEgressNote)
	case spec.GetWithSecrets() && spec.GetFrom() == "":
		return egress, errkind.Invalid.Errorf("only a session that starts from a snapshot can take that snapshot's secrets")
	}
	if _, err := outbound.ParseRules(egress.Allow); err != nil {
		return egress, err
	}
	for from, to := range spec.GetConnectTo() {
		rule, err := outbound.ParseRule("tcp://" + from)
		address, port, _ := net.SplitHostPort(to)
		if n, _ := strconv.ParseUint(port, 10, 17); err != nil || !protocol.IsHostName(rule.Pattern) || address == "" || len(address) > 253 || n < 1 || n > 65535 {
			return egress, errkind.Invalid.Errorf("invalid connect-to %.300q: give HOST:PORT=ADDR:PORT", from+"="+to)
		}
		if egress.ConnectTo == nil {
			egress.ConnectTo = map[string]string{}
		}
		egress.ConnectTo[rule.Pattern+":"+strconv.Itoa(int(rule.Port))] = to
	}
	for _, secret := range spec.GetSecrets() {
		if _, taken := egress.Secret(secret.GetName()); taken || !secretName.MatchString(secret.GetName()) {
			return egress, errkind.Invalid.Errorf("secret %.130q needs a name of its own, of up to 128 letters, digits and '_', not starting with a digit", secret.GetName())
		}
		var hosts []string
		for _, host := range secret.GetHosts() {
			hosts = append(hosts, strings.TrimSuffix(strings.ToLower(host), "."))
		}
		if len(hosts) == 0 || len(hosts) > maxRules || slices.ContainsFunc(hosts, func(host string) bool { return !outbound.IsPattern(host) }) {
			return egress, errkind.Invalid.Errorf("secret %s needs 1 to %d hosts, each HOST, *.HOST or *, without a scheme or port", secret.GetName(), maxRules)
		}
		headers := secret.GetHeaders()
		if len(headers) > maxHeaders || slices.ContainsFunc(headers, func(name string) bool { return !outbound.IsHeaderName(name) }) {
			return egress, errkind.Invalid.Errorf("secret %s can name up to %d headers, each of up to 64 letters, digits, '-', '_' and '.'", secret.GetName(), maxHeaders)
		}
		if err := checkValue(secret.GetName(), secret.GetValue()); err != nil {
			return egress, err
		}
		egress.Secrets = append(egress.Secrets, state.Secret{Name: secret.GetName(), Hosts: hosts, NoEnv: secret.GetNoEnv(), Headers: headers})
	}
	return egress, nil
}

func checkValue(name string, value []byte) error {
	if len(value) > maxSecretSize {
		return errkind.Invalid.Errorf("the value of secret %s has %d bytes, and the limit is %d", name, len(value), maxSecretSize)
	}
	return nil
}

// storeValues stores the values that came with a spec, whose checked policy is egress. It must come before
// the spec is saved: older values are then still bound to their own hosts, and a saved spec has its values.
func storeValues(dir state.Dir, egress state.Egress, spec *pb.Spec) error {
	if err := dir.BindSecrets(); err != nil {
		return err
	}
	for _, given := range spec.GetSecrets() {
		if secret, _ := egress.Secret(given.GetName()); len(given.GetValue()) > 0 {
			if err := dir.SetSecret(secret.Name, state.SecretValue{Hosts: secret.Hosts, Value: given.GetValue()}); err != nil {
				return err
			}
		}
	}
	return nil
}

func secretsOf(egress state.Egress) (secrets []*pb.Secret) {
	for _, s := range egress.Secrets {
		secrets = append(secrets, &pb.Secret{Name: s.Name, Hosts: s.Hosts, NoEnv: s.NoEnv, Headers: s.Headers})
	}
	return secrets
}

// checkGateway refuses a policy that this host could not carry out.
func (e *Engine) checkGateway(egress state.Egress) error {
	if len(egress.Allow) > 0 && e.config.Egress == nil {
		return errkind.Invalid.Errorf("the spec allows egress, but the host has no gateway; set Config.Egress to egress.New(egress.Config{})")
	}
	return nil
}

// A policy is a session's egress policy for one boot, in the form that each party needs.
type policy struct {
	rules   outbound.Rules
	gateway outbound.Policy
	guest   *pb.Egress
}

func (s *session) policy(egress state.Egress, boot vmm.Boot) (*policy, error) {
	rules, err := outbound.ParseRules(egress.Allow)
	if err = cmp.Or(err, s.engine.checkGateway(egress)); err != nil {
		return nil, err
	}
	p := &policy{rules, outbound.Policy{ConnectTo: egress.ConnectTo, UpstreamCA: egress.UpstreamCA}, new(pb.Egress)}
	for _, rule := range rules {
		p.guest.Rules = append(p.guest.Rules, &pb.EgressRule{Pattern: rule.Pattern, Port: uint32(rule.Port)})
	}
	if len(rules) > 0 {
		authority, err := s.engine.config.Egress.Authority(s.engine.gatewayDir)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(rules, func(r outbound.Rule) bool { return r.Protocol == outbound.ProtocolHTTPS }) {
			p.guest.Authority = authority
		}
	}
	for _, secret := range egress.Secrets {
		tokens := []string{mintToken(boot.ID, secret.Name)}
		for _, forebear := range boot.Forebears { // whose tokens its processes may still hold
			tokens = append(tokens, mintToken(forebear, secret.Name))
		}
		p.guest.Tokens = append(p.guest.Tokens, &pb.Token{Name: secret.Name, Value: tokens[0], NoEnv: secret.NoEnv})
		p.gateway.Secrets = append(p.gateway.Secrets, outbound.Secret{
			Name: secret.Name, Hosts: secret.Hosts, Headers: secret.Headers, Tokens: tokens,
			Stored: func() (string, []string, error) {
				stored, err := s.dir.Secret(secret.Name)
				return string(stored.Value), stored.Hosts, err
			},
		})
	}
	return p, nil
}

// mintToken derives a token from the boot's random identity, which no guest is told.
// So a host that adopts the VM knows its tokens without their being stored.
func mintToken(boot, secret string) string {
	mac := hmac.New(sha256.New, []byte(boot))
	mac.Write([]byte(secret))
	return outbound.TokenPrefix + hex.EncodeToString(mac.Sum(nil))[:outbound.TokenDigits]
}

// SetSecret implements SessionService.
func (e *Engine) SetSecret(ctx context.Context, request *pb.SetSecretRequest) (*pb.SetSecretResponse, error) {
	s, err := e.session(request.GetSession())
	if err != nil {
		return nil, err
	}
	return &pb.SetSecretResponse{}, s.inTurn(ctx, func() error {
		stored, err := s.dir.Load()
		if err != nil {
			return err
		}
		secret, ok := stored.Secret(request.GetName())
		if !ok || !secretName.MatchString(secret.Name) {
			return errkind.NotFound.Errorf("the spec has no secret %.130q; add it there first", request.GetName())
		}
		if err := checkValue(secret.Name, request.GetValue()); err != nil {
			return err
		}
		return s.dir.SetSecret(secret.Name, state.SecretValue{Hosts: secret.Hosts, Value: request.GetValue()})
	})
}
