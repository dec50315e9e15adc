//go:build linux

package egressrelay

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A policy is a session's egress policy for one boot, in the form that each party needs.
type policy struct {
	rules   outbound.Rules // for the relay
	gateway outbound.Policy
	guest   *pb.Egress
}

func (r *Relay) newPolicy(egress state.Egress) (*policy, error) {
	rules, err := outbound.ParseRules(egress.Allow)
	if err != nil {
		return nil, err
	}
	p := &policy{
		rules:   rules,
		gateway: outbound.Policy{ConnectTo: egress.ConnectTo, UpstreamCA: egress.UpstreamCA},
		guest:   new(pb.Egress),
	}
	for _, rule := range rules {
		p.guest.Rules = append(p.guest.Rules, &pb.EgressRule{Pattern: rule.Pattern, Port: uint32(rule.Port)})
	}
	if len(rules) > 0 {
		authority, err := r.config.Gateway.Authority(r.config.GatewayDir)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(rules, func(rule outbound.Rule) bool { return rule.Protocol == outbound.ProtocolHTTPS }) {
			p.guest.Authority = authority
		}
	}
	for _, secret := range egress.Secrets {
		if err := r.addSecret(p, secret); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// addSecret gives the guest the secret's token, which is this boot's unless the secret is stable. The gateway also
// accepts the tokens of the boot and its ancestors, because running processes may still hold them.
func (r *Relay) addSecret(p *policy, secret state.Secret) error {
	seeds := append([]string{r.config.Boot.ID}, r.config.Boot.Ancestors...)
	if secret.Stable {
		seed, err := r.config.Dir.EnsureSeed(secret.Name)
		if err != nil {
			return fmt.Errorf("keep the token of secret %s: %w", secret.Name, err)
		}
		seeds = slices.Insert(seeds, 0, seed)
	}
	var tokens []string
	for _, seed := range seeds {
		tokens = append(tokens, deriveToken(seed, secret))
	}
	p.guest.Tokens = append(p.guest.Tokens, &pb.Token{Name: secret.Name, Value: secret.Prefix + tokens[0], NoEnv: secret.NoEnv})
	p.gateway.Secrets = append(p.gateway.Secrets, outbound.Secret{
		Name: secret.Name, Hosts: secret.Hosts, Headers: secret.Headers, Prefix: secret.Prefix, Tokens: tokens,
		Stored: func() (string, []string, error) {
			stored, err := r.config.Dir.Secret(secret.Name)
			return string(stored.Value), stored.Hosts, err
		},
	})
	return nil
}

// deriveToken computes a secret's token from a random seed that no guest knows, such as the boot's ID.
// Tokens are therefore never stored, and a host that adopts the VM computes the same ones.
func deriveToken(seed string, secret state.Secret) string {
	mac := hmac.New(sha256.New, []byte(seed))
	mac.Write([]byte(secret.Name))
	if secret.Prefix != "" { // otherwise a token with an earlier prefix would be swapped, and leave that prefix behind
		mac.Write([]byte(" " + secret.Prefix))
	}
	return outbound.TokenPrefix + hex.EncodeToString(mac.Sum(nil))[:outbound.TokenDigits]
}
