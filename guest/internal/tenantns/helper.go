//go:build linux

package tenantns

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// helperStartTimeout bounds a helper's start. Its Go runtime reads the tenant's /sys, which the tenant can
// make hang.
const helperStartTimeout = 20 * time.Second

// errHelperDied means that a helper died or stalled before it had replied.
var errHelperDied = errors.New("the tenant killed or stalled the helper process")

// newHelper starts a helper, and returns when it is ready for a request.
func (ns *namespaceSet) newHelper(ctx context.Context) (_ *Process, err error) {
	p, err := ns.newProcess()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.discard()
		}
	}()
	if p.main, p.control, err = ns.spawn(wire.RoleHelper); err != nil {
		return nil, err
	}
	// The helper joins its cgroup only after its runtime has started its threads. That lets it run even
	// when the tenant is at its limits.
	ctx, cancel := context.WithTimeout(ctx, helperStartTimeout)
	defer cancel()
	if err := p.awaitReply(ctx); err != nil {
		return nil, helperError(err)
	}
	err = errHelperDied
	p.main.WhileUnreaped(func() { err = p.group.Add(p.main.PID) })
	return p, err
}

// helperError returns err if the helper itself reported it, and otherwise errHelperDied.
func helperError(err error) error {
	if isFailure(err) {
		return err
	}
	return errHelperDied
}

// request sends a request to a new helper, and returns the helper once it has replied. The tenant can kill a
// helper, so request tries a few before it fails.
func (n *Namespaces) request(ctx context.Context, fields []string) (p *Process, err error) {
	for range 4 {
		var ns *namespaceSet
		if ns, err = n.liveSet(); err != nil {
			return nil, err
		}
		if p, err = ns.newHelper(ctx); err != nil {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			continue
		}
		_ = wire.Write(p.control, fields...) // if this fails, so does reading the reply
		if err = p.awaitReply(ctx); err == nil {
			return p, nil
		}
		outOfMemory := p.oomKills() > 0
		p.discard()
		err = helperError(err)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case outOfMemory:
			return nil, unix.ENOMEM
		case !errors.Is(err, errHelperDied):
			return nil, err
		}
	}
	return nil, err
}

// runHelper has a helper serve a request that is complete with its first reply.
func (n *Namespaces) runHelper(ctx context.Context, fields ...string) error {
	p, err := n.request(ctx, fields)
	if err == nil {
		p.discard()
	}
	return err
}

// awaitReply waits for the helper's next reply. If ctx ends first, the helper's socket is closed.
func (p *Process) awaitReply(ctx context.Context) error {
	stopClosing := context.AfterFunc(ctx, func() { p.control.Close() })
	defer stopClosing()
	_, err := wire.ReadReply(p.control, 0)
	return err
}

// keepIdleHelper keeps one helper waiting for as long as systemd runs. The final stage of systemd's shutdown kills
// that helper, which is how a systemd.Monitor notices the stage.
func (ns *namespaceSet) keepIdleHelper() {
	for !ns.dying() {
		if p, err := ns.newHelper(context.Background()); err == nil {
			<-p.main.Exited()
			p.discard()
		}
		ns.pid1.Wait(time.Second) // the tenant may keep killing helpers
	}
}
