//go:build linux

package simulation

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

// A fault makes one thing go wrong. It reports whether there was anything for it to hit.
type fault struct {
	name   string
	weight int
	inject func(client) bool
}

var faults = []fault{
	{"host killed", 2, client.killHost},
	{"host killed amid a change to its files", 3, client.killHostAmidChange},
	{"VM killed", 4, func(c client) bool { return c.withVM((*fakeVM).kill) }},
	{"guest hung", 1, func(c client) bool { return c.oneIn(4) && c.withVM(func(vm *fakeVM) { vm.guest.hang() }) }},
	{"guest connection cut", 3, func(c client) bool { return c.withVM(func(vm *fakeVM) { vm.conns.cut() }) }},
	{"client connection cut", 3, func(c client) bool { return c.world.host().clients.cut() }},
	{"storage error", 6, client.failStorage},
	{"disk full", 1, client.fillDisk},
}

// injectFaults injects one fault after another until the episode's time is up.
func (c client) injectFaults() {
	var choices []fault
	for _, f := range c.faults {
		choices = append(choices, slices.Repeat([]fault{f}, f.weight)...)
	}
	for time.Now().Before(c.ends) {
		time.Sleep(c.upTo(300 * time.Millisecond))
		if f := choices[c.random.IntN(len(choices))]; f.inject(c) {
			c.world.logf("FAULT: %s", f.name)
			c.injected[f.name]++
		}
	}
}

// withVM acts on a random VM. Half the time it first waits for a VM to start, so as to hit the boot or the restore.
func (c client) withVM(do func(*fakeVM)) bool {
	vms := c.world.runningVMs()
	if c.oneIn(2) {
		vms = c.nextVM()
		time.Sleep(c.upTo(60 * time.Millisecond))
	}
	if len(vms) == 0 {
		return false
	}
	vm := vms[c.random.IntN(len(vms))]
	if vm.life.Err() != nil {
		return false
	}
	do(vm)
	return true
}

// nextVM returns the next VM that starts, unless none does soon.
func (c client) nextVM() []*fakeVM {
	started := make(chan *fakeVM, 1)
	c.world.setOnBoot(func(vm *fakeVM) {
		select {
		case started <- vm:
		default:
		}
	})
	defer c.world.setOnBoot(nil)
	select {
	case vm := <-started:
		return []*fakeVM{vm}
	case <-time.After(time.Second):
		return nil
	}
}

func (c client) killHost() bool {
	p := c.world.host()
	wasAlive := !p.isDead()
	p.kill()
	return wasAlive
}

func (c client) killHostAmidChange() bool {
	return c.atStorageOp(func(op fsOp) bool { return op.changes }, func(p *hostProcess) error {
		p.kill()
		return nil
	})
}

// failStorage fails one file operation. Reads are so common that half the time it picks among the changes alone.
func (c client) failStorage() bool {
	onlyChanges := c.oneIn(2)
	errnos := []error{unix.EIO, unix.EIO, unix.EMFILE, unix.ENOMEM}
	errno := errnos[c.random.IntN(len(errnos))]
	return c.atStorageOp(func(op fsOp) bool { return !op.done && (op.changes || !onlyChanges) }, func(*hostProcess) error { return errno })
}

// atStorageOp calls act at a random one of the next file operations that match, and reports whether that came in time.
func (c client) atStorageOp(matches func(fsOp) bool, act func(*hostProcess) error) bool {
	var remaining atomic.Int32
	remaining.Store(1 + c.random.Int32N(24))
	fired := make(chan struct{})
	c.world.interceptStorage(func(p *hostProcess, op fsOp) error {
		if !matches(op) || remaining.Add(-1) != 0 {
			return nil
		}
		c.world.logf("a fault hits %+v", op)
		close(fired)
		return act(p)
	})
	defer c.world.interceptStorage(nil)
	select {
	case <-fired:
		return true
	case <-time.After(2 * time.Second):
		return false
	}
}

func (c client) fillDisk() bool {
	time.Sleep(c.upTo(50 * time.Millisecond))
	c.world.setDiskFull(true)
	defer c.world.setDiskFull(false)
	time.Sleep(c.upTo(time.Second))
	return true
}

// supervise starts a new host whenever one has died, and now and then drains and replaces one, as a deploy would.
// It returns when ctx ends, with a host running.
func (c client) supervise(ctx context.Context) {
	w := c.world
	for {
		select {
		case <-w.host().life.Done():
		case <-time.After(c.upTo(episodeLength)):
			if time.Now().After(c.ends) {
				continue
			}
			c.drain("the host", w.client)
		case <-ctx.Done():
			if !w.host().isDead() {
				return
			}
		}
		c.restart("the host", w.stopHost, w.startHost)
	}
}

func (c client) restart(who string, stop func(), start func() error) {
	c.world.logf("%s stops", who)
	stop()
	time.Sleep(c.upTo(200 * time.Millisecond))
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := start()
		if err == nil {
			return
		}
		c.world.logf("%s did not start: %v", who, err)
		if time.Since(began) > time.Minute {
			c.hung("starting " + who)
		}
	}
}

// drain gives the host a random time to finish its work. Without faults, it has as long as it needs.
func (c client) drain(who string, operator *host.Host) {
	limit := c.upTo(2 * time.Second)
	if !c.hasFaults {
		limit = time.Hour
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	c.world.logf("%s drains", who)
	if err := operator.Drain(ctx); err != nil && !c.hasFaults {
		c.world.fail("the drain failed: %v", err)
	}
}
