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

// DialContext connects to a TCP server in the session, as if from inside the session. It wakes the session if necessary,
// and can be used in a [net/http.Transport]. The network is "tcp", "tcp4" or "tcp6". The host in address
// is "localhost", empty, or an IP address. If nothing listens there, the error is [syscall.ECONNREFUSED].
// If a service has named the port in [Cmd.Port], DialContext first waits for that service to listen.
//
// Like a [net.TCPConn], the connection has CloseWrite and SetLinger methods. After SetLinger(0), Close resets it.
// A reset from the server appears as [syscall.ECONNRESET].
//
// Traffic on the connection keeps the session awake. An idle connection does not, and it breaks when the session sleeps.
// Up to 512 connections can be open at once.
func (s *Session) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := s.dial(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: guestAddr(s.name + "/" + address), Err: hosterr.FromRPC(err)}
	}
	return conn, nil
}

func (s *Session) dial(ctx context.Context, network, address string) (*streamconn.Conn, error) {
	addresses, err := resolveGuestAddress(network, address)
	if err != nil {
		return nil, err
	}
	var backoff retry.Backoff
	for {
		conn, err := streamconn.Dial(ctx, s.route(), &pb.DialTarget{Addresses: addresses})
		if err == nil {
			return conn, nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

// resolveGuestAddress returns the IP addresses, with their port, that the guest should try in order.
func resolveGuestAddress(network, address string) ([]string, error) {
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

// A guestAddr names an address in a guest, in an error message.
type guestAddr string

func (guestAddr) Network() string  { return "tcp" }
func (a guestAddr) String() string { return string(a) }
