//go:build linux

package egress

import (
	"context"
	"slices"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// hostRecords are the types of DNS record that the host looks up.
var hostRecords = map[dnsmessage.Type]pb.RecordType{
	dnsmessage.TypeSRV: pb.RecordType_RECORD_TYPE_SRV,
	dnsmessage.TypeTXT: pb.RecordType_RECORD_TYPE_TXT,
}

// askHost starts a lookup, which the caller must pass to awaitHost. The caller holds s.mu.
func (s *Server) askHost(name string, recordType pb.RecordType) *attempt {
	a := &attempt{host: name, answered: make(chan *pb.AnswerRequest, 1)}
	s.announce(a)
	a.lookup = &pb.Lookup{Id: a.serial, Type: recordType}
	s.lookups[a.serial] = a
	return a
}

// Answer implements EgressService.
func (s *Server) Answer(_ context.Context, answer *pb.AnswerRequest) (*pb.AnswerResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.lookups[answer.GetLookup()]; a != nil {
		delete(s.lookups, a.serial)
		a.answered <- answer
	}
	return &pb.AnswerResponse{}, nil
}

// awaitHost waits for the answer to a lookup, and returns the reply with that answer in it.
func (s *Server) awaitHost(a *attempt, reply dnsmessage.Message) dnsmessage.Message {
	expiry := time.AfterFunc(2*protocol.LookupTimeout, func() {
		_, _ = s.Answer(context.Background(), &pb.AnswerRequest{Lookup: a.serial, Failed: true}) // never fails
	})
	defer expiry.Stop()
	answer := <-a.answered
	if answer.GetFailed() {
		reply.RCode = dnsmessage.RCodeServerFailure
	}
	for _, service := range answer.GetServices() {
		if target, err := dnsmessage.NewName(service.GetTarget() + "."); err == nil {
			addRecord(&reply, &dnsmessage.SRVResource{
				Target: target, Port: uint16(service.GetPort()), Priority: uint16(service.GetPriority()), Weight: uint16(service.GetWeight()),
			})
		}
	}
	for _, text := range answer.GetTexts() {
		addRecord(&reply, &dnsmessage.TXTResource{TXT: splitText(text)})
	}
	return reply
}

// splitText returns the strings of a TXT record. It has at least one, and each has up to 255 bytes.
func splitText(text []byte) (parts []string) {
	for part := range slices.Chunk(text, 255) {
		parts = append(parts, string(part))
	}
	if parts == nil {
		return []string{""}
	}
	return parts
}
