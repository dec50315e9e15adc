//go:build linux

package egress

import (
	"net/netip"

	"github.com/waxvm/waxvm/guest/internal/wire"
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
