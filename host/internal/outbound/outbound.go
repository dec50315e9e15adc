// Package outbound defines the rules of egress, and the interface through which the engine uses package egress.
// Package host can therefore accept a gateway without linking package egress.
package outbound

import (
	"context"
	"fmt"
	"math"
	"net"
)

// A Gateway handles the connections that guests make to the outside.
type Gateway interface {
	// Authority returns the PEM certificate of the gateway's CA. The gateway keeps the CA in dir, and creates it
	// on first use. The engine calls Authority before Serve, and always with the same directory. Other processes
	// may share that directory.
	Authority(dir string) ([]byte, error)

	// Serve handles a connection that the rules allow, until conn or ctx ends. The engine then closes conn.
	Serve(ctx context.Context, conn *Conn)

	// LookupSRV and LookupTXT return the DNS records of a name that the rules allow. A name that doesn't exist has
	// no records. The text of an error is safe to log.
	LookupSRV(ctx context.Context, name string) ([]*net.SRV, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
}

// An Opaque wraps a Gateway for the public API. It has no exported methods, so users can't come to rely on any.
type Opaque interface{ reveal() Gateway }

type hidden struct{ gateway Gateway }

func (h hidden) reveal() Gateway { return h.gateway }

// Hide wraps a Gateway as an Opaque.
func Hide(g Gateway) Opaque { return hidden{g} }

// Reveal returns the Gateway that Hide wrapped, or nil if o is nil.
func Reveal(o Opaque) Gateway {
	if o == nil {
		return nil
	}
	return o.reveal()
}

// AuthorityName is the common name, and the whole subject, of every gateway's CA.
// Guests rely on it to know the name that OpenSSL gives the certificate's file.
const AuthorityName = "waxvm gateway"

// MaxConnections returns how many connections a gateway serves at once for a guest with that many bytes of memory.
// A connection that is not read holds up to half a MiB in the guest's init, so a guest gets one for each MiB.
func MaxConnections(memory int64) int {
	const least, most = 256, 8192
	return int(min(max(memory>>20, least), most))
}

// SpareConnections is how many connections over the limit the engine passes to a gateway, so that the gateway can
// refuse those with an explanation. The engine resets any beyond that.
const SpareConnections = 16

// TooManyConnections returns the reason for refusing a connection over the limit.
func TooManyConnections(limit int) string {
	reason := fmt.Sprintf("the session has %d connections open, which is the limit; close some", limit)
	if limit < MaxConnections(math.MaxInt64) {
		reason += ", or give the session more memory"
	}
	return reason
}

// Stream is a connection that can be half-closed and reset, like a net.TCPConn.
type Stream interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// A Conn is a connection from a guest.
type Conn struct {
	Stream
	Session  string // its name, after "PROJECT/" unless it is in the default project
	Host     string // a valid name, in lower case
	Port     uint16
	Protocol Protocol
	Limit    int // the session's MaxConnections

	// Policy returns the session's current policy. The engine ends the context of Serve if the rules stop allowing Host.
	Policy func() *Policy
	// Audit adds a line to the session's log. It escapes the line and bounds its length.
	Audit func(line string)
}

// A Policy is the part of a session's spec that a gateway needs. It is never changed, only replaced.
type Policy struct {
	// ConnectTo maps HOST:PORT to the ADDR:PORT to dial instead, which is exempt from the address check.
	ConnectTo map[string]string
	// UpstreamCA holds PEM certificates to trust for upstream servers, beside the system's.
	UpstreamCA []byte
	Secrets    []Secret
}

// A Secret describes one of a session's secrets. It does not hold the value.
type Secret struct {
	Name    string
	Hosts   []string // patterns, for protocol.MatchHost
	Prefix  string   // what the guest has in front of each token
	Tokens  []string // the tokens that this VM may use for the secret, without the prefix
	Headers []string // headers that may carry the secret, besides the usual ones
	// Stored returns the value given to Session.SetSecret and the hosts that it was given for,
	// or an error that is fs.ErrNotExist.
	Stored func() (value string, hosts []string, err error)
}

// A token is TokenPrefix and then TokenDigits of lower-case hexadecimal. The guest gets it after its secret's Prefix.
const (
	TokenPrefix = "waxvm_"
	TokenDigits = 40
)
