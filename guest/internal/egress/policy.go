//go:build linux

package egress

import (
	"slices"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A policy is the host's rules. Anything that no rule allows is refused.
type policy []*pb.EgressRule

func (p policy) allows(name string, port uint16) bool {
	return slices.ContainsFunc(p, func(r *pb.EgressRule) bool {
		return r.GetPort() == uint32(port) && protocol.MatchHost(r.GetPattern(), name)
	})
}

// hasName reports whether any rule allows the name, on any port.
func (p policy) hasName(name string) bool {
	return slices.ContainsFunc(p, func(r *pb.EgressRule) bool { return protocol.MatchHost(r.GetPattern(), name) })
}

// mayLookUp reports whether the host may be asked for a name's SRV or TXT records.
func (p policy) mayLookUp(name string) bool {
	return p.hasName(name) || p.hasName(protocol.ServiceDomain(name))
}

// hasPort reports whether any rule allows the port, for any name.
func (p policy) hasPort(port uint16) bool {
	return slices.ContainsFunc(p, func(r *pb.EgressRule) bool { return r.GetPort() == uint32(port) })
}
