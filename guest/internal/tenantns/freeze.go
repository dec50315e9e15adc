//go:build linux

package tenantns

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// Freeze stops all the tenant's processes, until Thaw.
func (n *Namespaces) Freeze() error {
	ns, err := n.liveSet()
	if err != nil {
		return err
	}
	return ns.cgroup.Freeze()
}

// WhileFrozen calls do with the tenant's processes stopped.
func (n *Namespaces) WhileFrozen(do func() error) error {
	ns, err := n.liveSet()
	if err != nil {
		return err
	}
	defer func() { _ = ns.cgroup.Thaw() }() // fails only if the cgroup is gone
	if err := ns.cgroup.Freeze(); err != nil {
		return err
	}
	return do()
}

// Thaw sets the machine's identity, and lets the tenant's processes run again. They run even if Thaw returns an
// error.
func (n *Namespaces) Thaw(ctx context.Context, identity wire.Identity) error {
	n.mu.Lock()
	ns := n.current
	renamed := n.config.Identity != identity
	n.config.Identity = identity
	n.mu.Unlock()
	var err error
	if renamed {
		err = ns.enter("uts", func() error { return unix.Sethostname([]byte(identity.Hostname)) })
	}
	err = errors.Join(err, ns.cgroup.Thaw())
	if err != nil || !renamed {
		return err
	}
	if ns.systemd != nil {
		identity.MachineID = "" // systemd and its journal keep the ID that they started with
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second) // the tenant can make /etc/hosts hang
	defer cancel()
	return n.askLauncher(ctx, wire.RequestRename, identity.Hostname, identity.MachineID)
}
