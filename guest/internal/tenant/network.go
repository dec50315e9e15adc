//go:build linux

package tenant

import (
	"cmp"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/link"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// setUpNetwork sets the hostname, and configures the tenant's interfaces. It uses the init's /proc, so it
// must run before enterRoot.
func setUpNetwork(hostname string) error {
	return cmp.Or(
		unix.Sethostname([]byte(hostname)),
		os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0), // IPv6's timers would wake an idle guest
		link.Up("lo"),
		link.SetAddress("eth0", wire.TenantAddress, wire.LinkMask),
		link.Up("eth0"),
		link.AddRoute(wire.RelayNetwork, wire.RelayMask, wire.OperatorAddress))
}
