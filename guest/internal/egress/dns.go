//go:build linux

package egress

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/protocol"
)

const (
	maxQuery      = 1500
	maxDatagram   = 512 // a longer reply is marked as truncated, and the client asks again by TCP
	maxDNSStreams = 64  // TCP connections to the DNS server
	dnsIdle       = 30 * time.Second
	recordTTL     = 5 // seconds
)

var dnsServer = netip.AddrPortFrom(netip.AddrFrom4(wire.OperatorAddress), 53)

// startDNS starts the DNS server. It forwards no query for a name that isn't allowed, so no such query can carry
// data out.
func (s *Server) startDNS() error {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(dnsServer))
	if err != nil {
		return err
	}
	go func() {
		query := make([]byte, maxQuery)
		for {
			n, from, err := conn.ReadFromUDPAddrPort(query)
			if err != nil {
				continue
			}
			_ = s.answer(query[:n], func(reply dnsmessage.Message) { // a malformed query gets no reply
				if packed, err := pack(reply, maxDatagram); err == nil {
					_, _ = conn.WriteToUDPAddrPort(packed, from) // if this fails, the client asks again
				}
			})
		}
	}()
	return nil
}

// startDNSStream starts to answer the queries on a TCP connection, one at a time.
func (s *Server) startDNSStream(conn *net.TCPConn) {
	if s.dnsStreams.Add(1) > maxDNSStreams {
		s.dnsStreams.Add(-1)
		reset(conn)
		return
	}
	go func() {
		defer s.dnsStreams.Add(-1)
		defer conn.Close()
		for conn.SetDeadline(time.Now().Add(dnsIdle)) == nil && s.answerNext(conn) == nil {
		}
	}()
}

// answerNext answers the next query of a stream, in which each message follows its length.
func (s *Server) answerNext(stream io.ReadWriter) error {
	var size uint16
	if err := binary.Read(stream, binary.BigEndian, &size); err != nil {
		return err
	}
	if size > maxQuery {
		return errors.New("the query is too long")
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(stream, query); err != nil {
		return err
	}
	replies := make(chan dnsmessage.Message, 1)
	if err := s.answer(query, func(reply dnsmessage.Message) { replies <- reply }); err != nil {
		return err
	}
	packed, err := pack(<-replies, math.MaxUint16)
	if err == nil {
		_, err = stream.Write(slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed))
	}
	return err
}

// pack encodes a reply. If that takes more than limit bytes, it leaves out the records.
func pack(reply dnsmessage.Message, limit int) ([]byte, error) {
	packed, err := reply.Pack()
	if len(packed) <= limit {
		return packed, err
	}
	reply.Truncated, reply.Answers = true, nil
	return reply.Pack()
}

// answer calls send once with the reply to a DNS query, unless it returns an error. If the reply must come from
// the host, another goroutine calls send later.
func (s *Server) answer(query []byte, send func(dnsmessage.Message)) error {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return errors.New("not a query")
	}
	question, err := parser.Question()
	if err != nil {
		return err
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	if lookup := s.answerLocally(&reply); lookup != nil {
		go func() { send(s.awaitHost(lookup, reply)) }()
	} else {
		send(reply)
	}
	return nil
}

// answerLocally completes a reply and returns nil, or else returns the lookup for which the reply must wait.
func (s *Server) answerLocally(reply *dnsmessage.Message) *attempt {
	asked := reply.Questions[0].Type
	name := strings.ToLower(strings.TrimSuffix(reply.Questions[0].Name.String(), "."))
	recordType, onHost := hostRecords[asked]

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case asked == dnsmessage.TypeSRV && isWebService(name):
	case onHost && s.rules.mayLookUp(name):
		if len(s.lookups) < protocol.MaxLookups {
			return s.askHost(name, recordType)
		}
		reply.RCode = dnsmessage.RCodeServerFailure
	case !s.rules.hasName(name):
		reply.RCode = dnsmessage.RCodeNameError
		// One look-up sends a query for each type of address, of which only the A query counts as a refusal.
		// Clients ask for TXT records such as _grpc_config.NAME in passing, and do without them.
		if protocol.IsHostName(name) && (asked == dnsmessage.TypeA || asked == dnsmessage.TypeSRV || asked == dnsmessage.TypeTXT && name[0] != '_') {
			s.refuse(protocol.ServiceDomain(name), 0)
		}
	case asked == dnsmessage.TypeA:
		if address, ok := s.names.address(name); ok {
			addRecord(reply, &dnsmessage.AResource{A: address.As4()})
		} else {
			reply.RCode = dnsmessage.RCodeServerFailure
		}
	}
	return nil
}

// isWebService reports whether a name's SRV records would redirect HTTP, as Debian's do for apt. Such a name gets
// no records. The client would connect to another name than the one in its request, which the gateway refuses.
func isWebService(name string) bool {
	return strings.HasPrefix(name, "_http._tcp.") || strings.HasPrefix(name, "_https._tcp.")
}

func addRecord(reply *dnsmessage.Message, body dnsmessage.ResourceBody) {
	header := dnsmessage.ResourceHeader{Name: reply.Questions[0].Name, Class: dnsmessage.ClassINET, TTL: recordTTL}
	reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: body})
}
