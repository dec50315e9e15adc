//go:build linux

package tenantns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/link"
	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// linkNetwork creates the veth pair that is the tenant's eth0, and configures the init's end.
func (ns *namespaceSet) linkNetwork() error {
	return cmp.Or(
		sysfile.Write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1"),
		link.SetAddress("lo", wire.RelayNetwork, wire.RelayMask),
		link.Up("lo"),
		link.AddPair("tenant", "eth0", ns.spawner.PID),
		link.SetAddress("tenant", wire.OperatorAddress, wire.LinkMask),
		link.Up("tenant"))
}

// InNetwork calls do on a thread in the tenant's network namespace. Sockets that do creates stay in that
// namespace.
func (n *Namespaces) InNetwork(do func() error) error {
	ns, err := n.liveSet()
	if err != nil {
		return err
	}
	return ns.enter("net", do)
}

// enter calls do on a thread in one of the tenant's namespaces. The kind is a name in /proc/PID/ns.
func (ns *namespaceSet) enter(kind string, do func() error) error {
	namespace, err := ns.openSpawnerFile("ns/"+kind, unix.O_RDONLY)
	if err != nil {
		return fmt.Errorf("find the tenant's %s namespace: %w", kind, err)
	}
	defer unix.Close(namespace)
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err := unix.Setns(namespace, 0); err != nil {
			done <- fmt.Errorf("enter the tenant's %s namespace: %w", kind, err)
			return
		}
		done <- do()
	}()
	return <-done
}

// PinAndTrust replaces the egress lines of the tenant's /etc/hosts with pins. If authority is not empty, it
// also adds that PEM certificate to the tenant's trust stores.
func (n *Namespaces) PinAndTrust(ctx context.Context, pins []string, authority string) error {
	err := n.askLauncher(ctx, wire.RequestPin, wire.Pack(pins))
	if authority != "" {
		err = errors.Join(err, n.runHelper(ctx, wire.RequestTrust, authority))
	}
	return err
}

// TrustJava adds a PEM certificate to the trust stores of the JVMs that have those IDs in the tenant's PID namespace.
func (n *Namespaces) TrustJava(ctx context.Context, authority string, pids []string) error {
	return n.runHelper(ctx, wire.RequestTrustJava, authority, wire.Pack(pids))
}
