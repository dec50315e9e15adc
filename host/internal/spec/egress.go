//go:build linux

package spec

import (
	"crypto/x509"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The limits of an egress policy.
const (
	maxRules      = 1024 // also the limit of connect-to entries, and of a secret's hosts
	maxSecrets    = 64
	maxSecretSize = 16 << 10
	maxHeaders    = 16 // for each secret
	maxUpstreamCA = 256 << 10
	maxEgressNote = 1 << 20
)

var secretName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)

// CheckGateway returns an error if a policy allows egress, and this host has no gateway to carry it.
func (r Resolver) CheckGateway(egress state.Egress) error {
	if len(egress.Allow) > 0 && !r.HasGateway {
		return errkind.Invalid.Errorf("the spec allows egress, but the host has no gateway; set Config.Egress to egress.New(egress.Config{})")
	}
	return nil
}

// checkEgress returns the stored form of a spec's egress policy.
func checkEgress(spec *pb.Spec) (egress state.Egress, err error) {
	egress = state.Egress{Allow: spec.GetAllow(), UpstreamCA: spec.GetUpstreamCa(), EgressNote: spec.GetEgressNote()}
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
	if egress.ConnectTo, err = checkConnectTo(spec.GetConnectTo()); err != nil {
		return egress, err
	}
	for _, requested := range spec.GetSecrets() {
		_, taken := egress.Secret(requested.GetName())
		if taken || !secretName.MatchString(requested.GetName()) {
			return egress, errkind.Invalid.Errorf(
				"secret %.130q needs a name of its own, of up to 128 letters, digits and '_', not starting with a digit", requested.GetName())
		}
		secret, err := checkSecret(requested)
		if err != nil {
			return egress, err
		}
		egress.Secrets = append(egress.Secrets, secret)
	}
	return egress, nil
}

// checkConnectTo returns the entries with each key in its canonical spelling.
func checkConnectTo(requested map[string]string) (map[string]string, error) {
	entries := map[string]string{}
	for from, to := range requested {
		rule, err := outbound.ParseRule("tcp://" + from)
		if err != nil || !protocol.IsHostName(rule.Pattern) || !isAddress(to) {
			return nil, errkind.Invalid.Errorf("invalid connect-to %.300q: give HOST:PORT=ADDR:PORT", from+"="+to)
		}
		entries[rule.Pattern+":"+strconv.Itoa(int(rule.Port))] = to
	}
	return entries, nil
}

// isAddress reports whether text has the form ADDR:PORT.
func isAddress(text string) bool {
	host, portText, _ := net.SplitHostPort(text)
	port, err := strconv.ParseUint(portText, 10, 16)
	return host != "" && len(host) <= 253 && err == nil && port > 0
}

func checkSecret(requested *pb.Secret) (state.Secret, error) {
	secret := state.Secret{
		Name: requested.GetName(), NoEnv: requested.GetNoEnv(), Headers: requested.GetHeaders(),
		Prefix: requested.GetPrefix(), Stable: requested.GetStable(),
	}
	for _, host := range requested.GetHosts() {
		secret.Hosts = append(secret.Hosts, strings.TrimSuffix(strings.ToLower(host), "."))
	}
	if len(secret.Hosts) == 0 || len(secret.Hosts) > maxRules || !all(secret.Hosts, outbound.IsPattern) {
		return secret, errkind.Invalid.Errorf("secret %s needs 1 to %d hosts, each HOST, *.HOST or *, without a scheme or port", secret.Name, maxRules)
	}
	if len(secret.Headers) > maxHeaders || !all(secret.Headers, outbound.IsHeaderName) {
		return secret, errkind.Invalid.Errorf("secret %s can name up to %d headers, each of up to 64 letters, digits, '-', '_' and '.'", secret.Name, maxHeaders)
	}
	if !outbound.IsSecretPrefix(secret.Prefix) { // not quoted, since it may be a value in the wrong field
		return secret, errkind.Invalid.Errorf("the prefix of secret %s can have up to 32 letters, digits, '-', '_' and '.'", secret.Name)
	}
	return secret, checkSecretValue(secret, requested.GetValue())
}

func all(texts []string, valid func(string) bool) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !valid(text) })
}

func checkSecretValue(secret state.Secret, value []byte) error {
	if len(value) > maxSecretSize {
		return errkind.Invalid.Errorf("the value of secret %s has %d bytes, and the limit is %d", secret.Name, len(value), maxSecretSize)
	}
	if text := strings.TrimSpace(string(value)); text != "" && strings.Contains(secret.Prefix, text) {
		return errkind.Invalid.Errorf("the prefix of secret %s holds its whole value, and the guest sees the prefix; "+
			"give only what all keys of that kind start with", secret.Name)
	}
	return nil
}

// StoreSecret stores the value of one of a record's secrets. The value is bound to the hosts that the secret has now.
func StoreSecret(dir state.Dir, record state.Session, name string, value []byte) error {
	secret, ok := record.Secret(name)
	if !ok || !secretName.MatchString(name) {
		return errkind.NotFound.Errorf("the spec has no secret %.130q; add it there first", name)
	}
	if err := checkSecretValue(secret, value); err != nil {
		return err
	}
	return dir.SetSecret(name, state.SecretValue{Hosts: secret.Hosts, Value: value})
}

// StoreSecrets stores the values that came with a requested spec. Call it before saving the record,
// so that older values are bound to their old hosts first, and a saved record never lacks its values.
func StoreSecrets(dir state.Dir, record state.Session, requested *pb.Spec) error {
	if err := dir.BindSecrets(); err != nil {
		return err
	}
	for _, secret := range requested.GetSecrets() {
		if len(secret.GetValue()) == 0 {
			continue
		}
		if err := StoreSecret(dir, record, secret.GetName(), secret.GetValue()); err != nil {
			return err
		}
	}
	return nil
}
