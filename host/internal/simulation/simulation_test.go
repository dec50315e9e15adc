//go:build linux

package simulation

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/events"
)

var (
	faultCount      = flag.Int("faults", defaultFaults, "TestSimulation runs episodes until it has injected this many faults")
	fleetFaultCount = flag.Int("fleet-faults", defaultFleetFaults, "the same for TestSimulationOfFleet, whose faults last much longer")
	firstSeed       = flag.Uint64("seed", 1, "the seed of TestSimulation's first episode; each later one has the next")
)

const episodeLength = 30 * time.Second // of simulated time

var sessionNames = []string{"a", "b", "c", "d"}

// A setting is the kind of world that episodes take place in.
type setting struct {
	test      string
	newWorld  func(*testing.T, uint64, engine.Config) *world
	length    time.Duration
	faults    []fault
	supervise func(client, context.Context)
}

func TestSimulation(t *testing.T) {
	simulate(t, setting{t.Name(), newWorld, episodeLength, faults, client.supervise}, *faultCount)
}

func TestSimulationOfFleet(t *testing.T) {
	simulate(t, setting{t.Name(), newFleetWorld, fleetEpisodeLength, fleetFaults, client.superviseFleet}, *fleetFaultCount)
}

// simulate runs episodes side by side, each in a new world, and stops at the first that fails.
func simulate(t *testing.T, in setting, faultCount int) {
	t.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")
	var (
		mu       sync.Mutex
		nextSeed = *firstSeed
		total    int
		byKind   = map[string]int{}
		workers  sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for total < faultCount && !t.Failed() {
				seed := nextSeed
				nextSeed++
				mu.Unlock()
				injected := runEpisode(t, in, seed)
				mu.Lock()
				for kind, count := range injected {
					byKind[kind] += count
					total += count
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d simulated faults in %d episodes: %v", total, nextSeed-*firstSeed, byKind)
	if total >= 1000 && len(byKind) < len(in.faults) {
		t.Error("one kind of fault was never injected")
	}
}

// An episode is a few sessions under random use and random faults, and then a check of all that must be true.
type episode struct {
	setting
	seed      uint64
	hasFaults bool // without faults, no operation may fail
	world     *world
	model     *model
	sessions  map[string]*host.Session // by name; a handle follows its name to later sessions
	ids       sync.Map                 // of all the sessions that there have been
	ends      time.Time
	injected  map[string]int // the number of faults of each kind
}

func runEpisode(t *testing.T, in setting, seed uint64) (injected map[string]int) {
	e := &episode{
		setting: in, seed: seed, hasFaults: seed%8 != 0, injected: map[string]int{},
		model: &model{current: map[string]*incarnation{}, rollbacks: map[string]int{}}, sessions: map[string]*host.Session{},
	}
	t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
		defer func() {
			if t.Failed() {
				t.Log(e.howToRepeat())
			}
		}()
		// A busy loop stops the simulated clock, so only real time can show it.
		watchdog := time.AfterFunc(5*time.Minute, func() { panic("the simulated clock has stopped; " + e.howToRepeat()) })
		defer watchdog.Stop()
		// A panic in the host prints its goroutine's labels, and so the seed.
		pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) { synctest.Test(t, e.run) })
	})
	return e.injected
}

func (e *episode) howToRepeat() string {
	return fmt.Sprintf("to repeat it: go test ./host/internal/simulation -run '%s$' -seed %d -faults 1 -fleet-faults 1 -count 20", e.test, e.seed)
}

func (e *episode) client(number int) client {
	return client{e, rand.New(rand.NewPCG(e.seed, uint64(number)))}
}

func (e *episode) run(t *testing.T) {
	// Only three small VMs fit, so sessions queue and evict each other.
	e.world = e.newWorld(t, e.seed, engine.Config{
		MaxMemory: 3 * smallVM, MaxBoots: 2, BootTimeout: 5 * time.Second, SaveBlanks: e.seed%5 != 0, Warm: int(e.seed % 3),
	})
	e.world.addImage(otherImage, "")
	if e.world.fleet != nil && e.seed%2 == 0 { // the nodes then have to agree on the quotas
		e.world.projectMemory = 4 * smallVM
		e.world.setLimits("default", func(l *host.Limits) { l.Sessions, l.Memory = 100, e.world.projectMemory })
	}
	c := e.client(1)
	for _, name := range sessionNames {
		s, err := e.world.client.Create(t.Context(), name, c.randomSpec())
		must(t, err)
		e.sessions[name] = s
		c.noteCreated(name, incarnation{})
	}

	e.ends = time.Now().Add(e.length)
	supervising, stopSupervising := context.WithCancel(t.Context())
	var clients, supervisor sync.WaitGroup
	supervisor.Go(func() { e.supervise(e.client(2), supervising) })
	supervisor.Go(func() { e.resumeStragglers(supervising) })
	if e.hasFaults {
		clients.Go(e.client(3).injectFaults)
	}
	for i, name := range sessionNames {
		clients.Go(func() { e.client(10 + i).own(name) })
		clients.Go(e.client(20 + i).use)
	}
	clients.Wait()
	stopSupervising()
	supervisor.Wait()

	c.checkRecovery()
	c.checkNothingLeft()
	e.model.checkRuns(e.world)
}

// resumeStragglers wakes the sessions after the episode's time is up, until ctx ends.
// A call that was attached when its session paused waits, by design, for someone else to resume the session.
func (e *episode) resumeStragglers(ctx context.Context) {
	for wait := time.Until(e.ends); ; wait = 2 * time.Second {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		for _, name := range sessionNames {
			_ = e.sessions[name].Wake(ctx)
		}
	}
}

// checkRecovery checks that, once the faults have stopped, every session works and has all that was acknowledged.
func (c client) checkRecovery() {
	w, ctx := c.world, context.Background()
	if !c.hasFaults {
		w.mu.Lock()
		seen := slices.Clone(w.events)
		w.mu.Unlock()
		for _, event := range seen {
			if event.Kind == events.Crashed || event.Kind == events.RestoredCold {
				w.fail("without a fault, there was the event %+v", event)
			}
		}
	}
	// Every session is idle now. So the host must stop every VM by itself, even one whose guest has hung.
	time.Sleep(5 * time.Minute)
	for _, vm := range w.runningVMs() {
		if !vm.describe().Boot.Blank {
			w.fail("the VM of %s is still running", vm.session())
		}
	}
	for _, name := range sessionNames {
		s, v := c.sessions[name], c.model.view(name)
		if err := c.try("check "+name, v, func() error {
			return errors.Join(s.Update(ctx, func(spec *host.Spec) { spec.MaxAwake = 0 }),
				c.checkFiles(ctx, s, v), c.checkInfo(ctx, s, v), s.Pause(ctx), c.replay(ctx, s, v), s.Sleep(ctx))
		}); err != nil {
			w.fail("after the faults, %s does not work: %v", name, err)
		}
	}
}

// checkNothingLeft removes the sessions, and checks that nothing of them remains.
func (c client) checkNothingLeft() {
	w := c.world
	for _, name := range sessionNames {
		c.model.end(name)
		c.remove(name)
	}
	for _, name := range w.snapshotNames() {
		if strings.Contains(name, "-before-") { // it was made by a move, or for a restore
			must(w.t, w.client.RemoveSnapshot(context.Background(), name))
		}
	}
	if load, err := w.client.Load(context.Background()); err != nil || load.Awake != 0 || load.AwakeMemory != 0 || load.Queued != 0 {
		w.fail("with no session, the load is %+v (%v)", load, err)
	}
	if w.fleet != nil {
		c.checkFleetIsTidy()
	} else if c.hasFaults { // the next host deletes what a storage error has left
		w.restartHost()
	}
	time.Sleep(time.Second)
	if left, _ := filepath.Glob(w.dir + "/s*s/*"); len(left) > 0 {
		w.fail("these files are left: %q", left)
	}
}

// hung ends the process, since a bubble with a goroutine that never returns can't end.
func (e *episode) hung(what string) {
	e.world.mu.Lock()
	fmt.Fprintf(os.Stderr, "%s\n", &e.world.log)
	debug.SetTraceback("all")
	panic(fmt.Sprintf("%s hangs in seed %d; %s", what, e.seed, e.howToRepeat()))
}
