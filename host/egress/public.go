package egress

import "net/netip"

// IsPublic reports whether an address can be that of a server on the internet. The gateway connects a guest to no other,
// except through a session's ConnectTo.
func IsPublic(addr netip.Addr) bool { return isPublic(addr) }
