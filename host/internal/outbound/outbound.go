// Package outbound has the rules of egress, and the seam between the engine and package egress,
// which package host doesn't link.
package outbound

import (
	"context"
	"net"
)

// A Gateway takes the connections that guests make to the outside.
type Gateway interface {
	// Authority returns the PEM certificate of the gateway's CA, which it keeps in dir and makes on
	// first use. The engine calls it before Serve, always with one directory, which other processes share.
	Authority(dir string) ([]byte, error)

	// Serve handles a connection that the rules allow, until it or ctx ends. The engine then closes it.
	Serve(ctx context.Context, conn *Conn)
}

// An Opaque is a Gateway as users hold it, with no method that they could come to rely on.
type Opaque interface{ reveal() Gateway }

type hidden struct{ gateway Gateway }

func (h hidden) reveal() Gateway { return h.gateway }

// Hide is for package egress, and Reveal undoes it.
func Hide(g Gateway) Opaque { return hidden{g} }

// Reveal returns nil for nil.
func Reveal(o Opaque) Gateway {
	if o == nil {
		return nil
	}
	return o.reveal()
}

// AuthorityName is the common name, and the whole subject, of every gateway's CA.
// Guests rely on it to know the name that OpenSSL gives the certificate's file.
const AuthorityName = "waxvm gateway"

// MaxConnections is how many of a session's connections a gateway serves at once. The engine hands it
// SpareConnections more, so that it can tell those why not, and resets the rest.
const (
	MaxConnections   = 256
	SpareConnections = 16
)

// Stream is a connection whose sending side can be closed alone, and that can be reset, as a net.TCPConn can.
type Stream interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// A Conn is a connection from a guest.
type Conn struct {
	Stream
	Session  string
	Host     string // a valid name, in lower case
	Port     uint16
	Protocol Protocol

	// Policy returns the session's current policy. The engine ends ctx if the rules stop allowing Host.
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

// A Secret is one of a session's, without its value.
type Secret struct {
	Name    string
	Hosts   []string // patterns, for protocol.MatchHost
	Tokens  []string // those that this VM may use for it
	Headers []string // those that may carry it, beside the usual ones
	// Stored returns the value given to Session.SetSecret and the hosts that it was given for,
	// or an error that is fs.ErrNotExist.
	Stored func() (value string, hosts []string, err error)
}

// A token is TokenPrefix and then TokenDigits of lower-case hexadecimal.
const (
	TokenPrefix = "waxvm_"
	TokenDigits = 40
)
