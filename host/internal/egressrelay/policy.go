//go:build linux

package egressrelay

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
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
		r.addSecret(p, secret)
	}
	return p, nil
}

// addSecret gives the guest the secret's token for this boot. The gateway also accepts the tokens of
// the boot's ancestors, because processes that were copied from those boots may still hold them.
func (r *Relay) addSecret(p *policy, secret state.Secret) {
	boot := r.config.Boot
	tokens := []string{deriveToken(boot.ID, secret.Name)}
	for _, ancestor := range boot.Ancestors {
		tokens = append(tokens, deriveToken(ancestor, secret.Name))
	}
	p.guest.Tokens = append(p.guest.Tokens, &pb.Token{Name: secret.Name, Value: tokens[0], NoEnv: secret.NoEnv})
	p.gateway.Secrets = append(p.gateway.Secrets, outbound.Secret{
		Name: secret.Name, Hosts: secret.Hosts, Headers: secret.Headers, Tokens: tokens,
		Stored: func() (string, []string, error) {
			stored, err := r.config.Dir.Secret(secret.Name)
			return string(stored.Value), stored.Hosts, err
		},
	})
}

// deriveToken computes a secret's token from the boot's random ID, which no guest knows.
// Tokens are therefore never stored, and a host that adopts the VM computes the same ones.
func deriveToken(bootID, secret string) string {
	mac := hmac.New(sha256.New, []byte(bootID))
	mac.Write([]byte(secret))
	return outbound.TokenPrefix + hex.EncodeToString(mac.Sum(nil))[:outbound.TokenDigits]
}
