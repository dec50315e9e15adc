package host

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Secret is a credential that a session can use and never holds. The guest gets a token, new at each
// cold boot, which the gateway swaps for the value in the credential headers of HTTPS requests to the secret's hosts.
// The value comes from the gateway's look-up function, or else from Value or [Session.SetSecret].
type Secret struct {
	// Name is that of the variable with the token, and of its root-only file in /run/waxvm/secrets.
	Name string
	// Hosts are HOST, *.HOST or *. They must also be allowed.
	Hosts []string
	// NoEnv leaves the token out of the environment.
	NoEnv bool
	// Headers names up to 16 request headers in which the token is swapped, beside the usual
	// credential headers such as Authorization and X-Api-Key.
	Headers []string
	// Value, if not empty, is stored as by [Session.SetSecret], in one step with the create or update
	// that has it. It is always empty in a spec that the host returns.
	Value string
}

// SetSecret stores a value of up to 16 KiB for one of the spec's secrets, in a file on the host that only
// its owner can read. It is deleted with the session, or when the spec no longer names the secret.
//
// The value goes only to the hosts that the secret has now. If the secret gains hosts, set its value again.
func (s *Session) SetSecret(ctx context.Context, name, value string) error {
	_, err := retry.Do(ctx, s.host.sessions.SetSecret, &pb.SetSecretRequest{Session: s.name, Name: name, Value: []byte(value)})
	return fail("set a secret of", s.name, err)
}
