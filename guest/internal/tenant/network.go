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
		// As in Docker, any user may listen on any port, and ping.
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0),
		os.WriteFile("/proc/sys/net/unix/max_dgram_qlen", []byte("512"), 0), // as on Debian; Linux's 10 stalls loggers
		link.Up("lo"),
		link.SetRandomMAC("eth0"), // the kernel chose one while the guest was blank, so all its copies have that one
		link.SetAddress("eth0", wire.TenantAddress, wire.LinkMask),
		link.Up("eth0"),
		// With no default route, a program needs this one to join a multicast group.
		link.AddRoute([4]byte{224}, [4]byte{240}, wire.OperatorAddress),
		link.AddRoute(wire.RelayNetwork, wire.RelayMask, wire.OperatorAddress))
}
