//go:build linux

package egress

import (
	"slices"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A policy is the host's rules. What none of them allows is refused.
type policy []*pb.EgressRule

func (p policy) allows(name string, port uint16) bool {
	return slices.ContainsFunc(p, func(r *pb.EgressRule) bool {
		return r.GetPort() == uint32(port) && protocol.MatchHost(r.GetPattern(), name)
	})
}

// hasName reports whether some port of a name is allowed.
func (p policy) hasName(name string) bool {
	return slices.ContainsFunc(p, func(r *pb.EgressRule) bool { return protocol.MatchHost(r.GetPattern(), name) })
}

// hasPort reports whether a port of some name is allowed.
func (p policy) hasPort(port uint16) bool {
	return slices.ContainsFunc(p, func(r *pb.EgressRule) bool { return r.GetPort() == uint32(port) })
}
