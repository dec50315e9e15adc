//go:build linux

package tenantns

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// These methods serve a move to another image. They also work before Start, in a guest that runs no tenant.

// anySet returns the set that is running, or else the one that Prepare made.
func (n *Namespaces) anySet() (*namespaceSet, error) {
	n.mu.Lock()
	prepared := n.prepared
	n.mu.Unlock()
	if prepared != nil {
		return prepared, nil
	}
	return n.liveSet()
}

// WithUserNS calls do with the descriptor of a user namespace that has the tenant's ID mapping.
func (n *Namespaces) WithUserNS(do func(userNS int) error) error {
	ns, err := n.anySet()
	if err != nil {
		return err
	}
	return ns.stage(do)
}

// RunMover has a mover serve a request about some paths, and returns its results. The mover has exited by then.
func (n *Namespaces) RunMover(ctx context.Context, request string, paths []string) ([]string, error) {
	ns, err := n.anySet()
	if err != nil {
		return nil, err
	}
	mover, control, err := ns.spawn(wire.RoleMover)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	defer mover.Wait(cgroup.KillTimeout)
	kill := func() { mover.Signal(unix.SIGKILL) }
	defer kill()
	defer context.AfterFunc(ctx, kill)()
	_ = wire.Write(control, append([]string{request}, paths...)...) // if this fails, so does reading the reply
	return wire.ReadReply(control, 2)
}
