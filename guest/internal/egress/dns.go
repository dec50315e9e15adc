//go:build linux

package egress

import (
	"errors"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/protocol"
)

// maxNames is how many names can get an address in one boot. An address is never reused.
const maxNames = 8192

// names assigns each host name an address in wire.RelayNetwork. Its zero value is ready to use.
type names struct {
	addresses map[string]netip.Addr
	byAddress map[netip.Addr]string
	last      netip.Addr
}

// address returns a name's address, assigning it if need be. It returns false if no address is left.
func (n *names) address(name string) (netip.Addr, bool) {
	if n.addresses == nil {
		*n = names{map[string]netip.Addr{}, map[netip.Addr]string{}, netip.AddrFrom4(wire.RelayNetwork).Next()}
	}
	if _, known := n.addresses[name]; !known && len(n.addresses) < maxNames {
		n.last = n.last.Next()
		n.addresses[name], n.byAddress[n.last] = n.last, name
	}
	address, ok := n.addresses[name]
	return address, ok
}

// nameOf returns the name that has an address. If no name has it, nameOf returns the address as text.
func (n *names) nameOf(address netip.Addr) string {
	if name, ok := n.byAddress[address]; ok {
		return name
	}
	return address.String()
}

// startDNS starts a DNS server that forwards nothing, so no query can carry data out.
func (s *Server) startDNS() error {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: wire.OperatorAddress[:], Port: 53})
	if err != nil {
		return err
	}
	go func() {
		query := make([]byte, 1500)
		for {
			n, from, err := conn.ReadFromUDPAddrPort(query)
			if err != nil {
				continue
			}
			if reply, err := s.answer(query[:n]); err == nil {
				_, _ = conn.WriteToUDPAddrPort(reply, from) // if this fails, the client asks again
			}
		}
	}()
	return nil
}

// answer returns the reply to a DNS query.
func (s *Server) answer(query []byte) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil, errors.New("not a query")
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.rules.hasName(name):
		reply.RCode = dnsmessage.RCodeNameError
		// One look-up sends a query for each record type. Only the A query counts as a refusal.
		if question.Type == dnsmessage.TypeA && protocol.IsHostName(name) {
			s.refuse(name, 0)
		}
	case question.Type == dnsmessage.TypeA:
		address, ok := s.names.address(name)
		if !ok {
			reply.RCode = dnsmessage.RCodeServerFailure
			break
		}
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 5},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return reply.Pack()
}
