//go:build linux

package egressrelay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	lookupInterval = 10 * time.Millisecond // between the starts of a VM's lookups
	maxRecords     = 256
	maxAnswer      = 32 << 10
)

// acceptLookup starts to answer an announced lookup of DNS records.
func (r *Relay) acceptLookup(ctx context.Context, guest *instance.Instance, announced *pb.WatchResponse, tasks *sync.WaitGroup) {
	// An init keeps to half of this limit, but announces its lookups again after a lost connection.
	if r.lookups.Add(1) > 2*protocol.MaxLookups {
		r.lookups.Add(-1)
		r.deny(fmt.Sprintf("denied a lookup of %.253s: too many lookups are under way", announced.GetHost()))
		return
	}
	tasks.Go(func() {
		defer r.lookups.Add(-1)
		r.pace.Lock()
		time.AfterFunc(lookupInterval, r.pace.Unlock)
		answer := r.answer(ctx, announced.GetHost(), announced.GetLookup())
		_, _ = pb.NewEgressServiceClient(guest.Conn()).Answer(ctx, answer) // if this fails, the lookup expires or is announced again
	})
}

// answer looks up a name's records if the policy allows that, and writes an audit line.
func (r *Relay) answer(ctx context.Context, name string, lookup *pb.Lookup) *pb.AnswerRequest {
	ctx, cancel := context.WithTimeout(ctx, protocol.LookupTimeout)
	defer cancel()
	answer, err := r.lookUp(ctx, name, lookup.GetType())
	records := len(answer.GetServices()) + len(answer.GetTexts())
	if err == nil && (records > maxRecords || proto.Size(answer) > maxAnswer) {
		err = fmt.Errorf("the answer is over the limit of %d records and %d KiB", maxRecords, maxAnswer>>10)
	}
	outcome := fmt.Sprint("records=", records)
	if err != nil {
		answer, outcome = &pb.AnswerRequest{Failed: true}, "failed: "+err.Error()
	}
	r.config.Audit.write(fmt.Sprintf("DNS %s %.253s %s", strings.TrimPrefix(lookup.GetType().String(), "RECORD_TYPE_"), name, outcome))
	answer.Lookup = lookup.GetId()
	return answer
}

func (r *Relay) lookUp(ctx context.Context, name string, recordType pb.RecordType) (*pb.AnswerRequest, error) {
	r.mu.Lock()
	rules := r.policy.rules
	r.mu.Unlock()
	if !rules.HasName(name) && !rules.HasName(protocol.ServiceDomain(name)) {
		return nil, errors.New("no rule allows the name")
	}
	answer := new(pb.AnswerRequest)
	switch recordType {
	case pb.RecordType_RECORD_TYPE_SRV:
		records, err := r.config.Gateway.LookupSRV(ctx, name)
		for _, record := range records {
			if target := strings.TrimSuffix(strings.ToLower(record.Target), "."); target == "" || protocol.IsHostName(target) {
				answer.Services = append(answer.Services, &pb.ServiceRecord{
					Target: target, Port: uint32(record.Port), Priority: uint32(record.Priority), Weight: uint32(record.Weight),
				})
			}
		}
		return answer, err
	case pb.RecordType_RECORD_TYPE_TXT:
		records, err := r.config.Gateway.LookupTXT(ctx, name)
		for _, record := range records {
			answer.Texts = append(answer.Texts, []byte(record))
		}
		return answer, err
	default:
		return nil, errors.New("the type of record is unknown")
	}
}
