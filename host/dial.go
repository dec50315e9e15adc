package host

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/streamconn"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// DialContext connects to a TCP server in the session, as if from inside it, waking it if need be.
// The network is "tcp", "tcp4" or "tcp6", and the host is "localhost", empty, or an IP address.
// It fits [net/http.Transport]. If nothing listens there, the error is [syscall.ECONNREFUSED].
//
// The connection has CloseWrite and SetLinger methods, as a [net.TCPConn] does: after SetLinger(0), Close resets it.
// A reset from the server reads as [syscall.ECONNRESET]. The connection's traffic keeps the session awake,
// but merely being open does not: it breaks when the session sleeps. Up to 512 can be open at once.
func (s *Session) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	addresses, err := resolve(network, address)
	for r := new(retry.Backoff); err == nil; err = r.Wait(ctx, err) {
		var conn *streamconn.Conn
		if conn, err = streamconn.Dial(s.route(ctx, ""), s.host.conn, &pb.DialTarget{Addresses: addresses}); err == nil {
			return conn, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Addr: guestAddr(s.name + "/" + address), Err: hosterr.FromRPC(err)}
}

func resolve(network, address string) ([]string, error) {
	name, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 {
		return nil, fmt.Errorf("%w: give HOST:PORT, with a port from 1 to 65535", fs.ErrInvalid)
	}
	hosts, ok := map[string][]string{"tcp": {"127.0.0.1", "::1"}, "tcp4": {"127.0.0.1"}, "tcp6": {"::1"}}[network]
	if !ok {
		return nil, fmt.Errorf("%w: only TCP reaches a guest", fs.ErrInvalid)
	}
	if name != "" && !strings.EqualFold(name, "localhost") {
		if _, err := netip.ParseAddr(name); err != nil {
			return nil, fmt.Errorf("%w: the host must be localhost or an IP address", fs.ErrInvalid)
		}
		hosts = []string{name}
	}
	for i, host := range hosts {
		hosts[i] = net.JoinHostPort(host, portText)
	}
	return hosts, nil
}

// guestAddr is an address in a guest, for an error.
type guestAddr string

func (guestAddr) Network() string  { return "tcp" }
func (a guestAddr) String() string { return string(a) }
