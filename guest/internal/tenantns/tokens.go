//go:build linux

package tenantns

import pb "github.com/waxvm/waxvm/proto/waxvm/v1"

// SetTokens records the tokens that the tenant has been given, including those that are in no variable.
func (n *Namespaces) SetTokens(tokens []*pb.Token) {
	byName := map[string]string{}
	for _, token := range tokens {
		byName[token.GetName()] = token.GetValue()
	}
	n.tokens.Store(&byName)
}

// Tokens returns the tenant's tokens, by the names of their secrets. The caller must not change the map.
func (n *Namespaces) Tokens() map[string]string {
	if tokens := n.tokens.Load(); tokens != nil {
		return *tokens
	}
	return nil
}
