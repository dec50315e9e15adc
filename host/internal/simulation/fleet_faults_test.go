//go:build linux

package simulation

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/fleet"
)

// fleetEpisodeLength has room for several faults that each outlast a Lease.
const fleetEpisodeLength = 2 * time.Minute

// fleetFaults are the kinds of fault in a fleet's episodes.
var fleetFaults = []fault{
	{"node killed", 6, client.killNode},
	{"node killed amid a change to its files", 8, client.killNodeAmidChange},
	{"node stopped", 1, func(c client) bool { return c.silence(silence{volume: true, network: true}, c.anyMachine()) }},
	{"node cut off from the network", 1, func(c client) bool { return c.silence(silence{network: true}, c.anyMachine()) }},
	{"node cut off until it loses its locks", 3, client.cutOffForLong},
	{"volume away", 1, func(c client) bool { return c.silence(silence{volume: true}, c.world.fleet.machines...) }},
	{"API server away", 1, client.stopAPIServer},
	{"VM killed", 3, func(c client) bool { return c.withVM((*fakeVM).kill) }},
	{"node's connections cut", 6, func(c client) bool { return c.world.host().clients.cut() }},
}

func (c client) anyMachine() *machine {
	return c.world.fleet.machines[c.random.IntN(len(c.world.fleet.machines))]
}

// outage returns how long a fault lasts. Half the time, that is longer than a Lease.
func (c client) outage() time.Duration { return c.upTo(2 * (fleet.LeaseDuration + 2*time.Second)) }

func (c client) killNode() bool {
	defer time.Sleep(c.upTo(3 * time.Second))
	c.anyMachine().kill()
	return true
}

func (c client) killNodeAmidChange() bool {
	defer time.Sleep(c.upTo(3 * time.Second))
	return c.atStorageOp(func(op fsOp) bool { return op.changes }, func(p *hostProcess) error {
		p.machine.kill()
		return nil
	})
}

func (c client) silence(s silence, machines ...*machine) bool {
	for _, m := range machines {
		c.world.logf("%s falls silent: %+v", m.name, s)
		m.setSilence(s)
		defer m.setSilence(silence{})
	}
	time.Sleep(c.outage())
	return true
}

// cutOffForLong silences a node just before one of its changes to the volume, which it then carries out when it comes back.
func (c client) cutOffForLong() bool {
	s := silence{volume: true, network: !c.oneIn(3)}
	hit := make(chan *machine, 1)
	if !c.atStorageOp(func(op fsOp) bool { return op.changes && !op.done }, func(p *hostProcess) error {
		p.machine.setSilence(s)
		hit <- p.machine
		return nil
	}) && len(hit) == 0 {
		return false
	}
	m := <-hit
	time.Sleep(fleet.LeaseDuration + c.upTo(5*time.Second))
	c.world.logf("%s loses its locks: %+v", m.name, s)
	m.loseLocks()
	time.Sleep(c.upTo(8 * time.Second))
	m.setSilence(silence{})
	time.Sleep(3 * time.Second) // for the node to notice, while it is still supervised
	return true
}

func (c client) stopAPIServer() bool {
	c.world.fleet.setAPIAway(true)
	defer c.world.fleet.setAPIAway(false)
	time.Sleep(c.outage())
	return true
}

// superviseFleet is supervise for each machine. Like Kubernetes, it drains one at a time.
func (c client) superviseFleet(ctx context.Context) {
	var supervising sync.WaitGroup
	draining := make(chan struct{}, 1)
	for i, m := range c.world.fleet.machines {
		supervising.Go(func() { c.client(100+i).superviseMachine(ctx, m, draining) })
	}
	supervising.Wait()
}

func (c client) superviseMachine(ctx context.Context, m *machine, draining chan struct{}) {
	operator := m.client()
	for {
		p, _ := m.current()
		select {
		case <-p.life.Done():
			c.restart(m.name, m.stop, m.start)
		case <-time.After(c.upTo(fleetEpisodeLength)):
			draining <- struct{}{}
			if time.Now().Before(c.ends) {
				c.drain(m.name, operator)
				c.restart(m.name, m.stop, m.start)
			}
			<-draining
		case <-ctx.Done():
			if !p.isDead() {
				return
			}
			c.restart(m.name, m.stop, m.start)
		}
	}
}

// checkFleetIsTidy checks that the nodes, by themselves, remove all trace of those that have died.
func (c client) checkFleetIsTidy() {
	w, f := c.world, c.world.fleet
	time.Sleep(2 * time.Minute)
	dirs, _ := filepath.Glob(w.dir + "/nodes/*")
	f.mu.Lock()
	leases := len(f.leases)
	f.mu.Unlock()
	if len(dirs) != len(f.machines) || leases != len(f.machines) {
		w.fail("%d nodes have %d Leases, and the directories %q", len(f.machines), leases, dirs)
	}
	if projects, err := w.client.Projects(context.Background()); err != nil || projects[0].Sessions != 0 && !c.hasFaults {
		w.fail("with no session, the project is %+v (%v)", projects, err)
	}
}
