//go:build linux && fleet

package fleet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

var (
	campaignSeed   = flag.Uint64("seed", 1, "the seed of TestCampaign's faults")
	campaignRounds = flag.Int("rounds", 3, "how many times TestCampaign injects each kind of fault")
)

// A fault harms a node, and returns once the node is well again. The witness is another node.
type fault struct {
	name   string
	inject func(victim, witness *node)
}

var faults = []fault{
	{"kill", func(victim, _ *node) {
		victim.kill()
		victim.start()
	}},
	{"stop", func(victim, witness *node) {
		victim.signalAll(syscall.SIGSTOP)
		witness.awaitMetric("waxvm_fleet_nodes", 2)
		victim.signalAll(syscall.SIGCONT)
	}},
	{"cut", func(victim, witness *node) {
		defer victim.Cut()()
		witness.awaitMetric("waxvm_fleet_nodes", 2)
	}},
	{"drain", func(victim, _ *node) {
		victim.drain()
		victim.start()
	}},
}

// A campaign keeps calls with IDs going in some sessions. Each call tells a server outside the guests that it runs, and then writes its ID.
type campaign struct {
	*testFleet

	mu           sync.Mutex
	runs         map[string]int      // by ID, as the server has counted them
	acknowledged map[string][]string // the IDs that have succeeded, by session
	interrupted  int
}

func TestCampaign(t *testing.T) {
	c := &campaign{testFleet: startFleet(t, 3), runs: map[string]int{}, acknowledged: map[string][]string{}}
	upstream := rig.NewUpstream(t)
	upstream.HandleFunc("/run/{id}", func(_ http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.runs[r.PathValue("id")]++
	})
	spec := upstream.Spec
	spec.Memory, spec.Disk, spec.Secrets = smallSpec.Memory, smallSpec.Disk, nil
	names := []string{"x", "y", "z"}
	ctx, stop := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	defer calling.Wait()
	defer stop()
	for _, name := range names {
		rig.Create(t, c.nodes[0].Host, name, spec)
		s := rig.Session(t, c.serviceClient(), name)
		calling.Go(func() { c.keepCalling(ctx, s) })
	}

	random := rand.New(rand.NewPCG(*campaignSeed, 0))
	plan := slices.Repeat(faults, *campaignRounds)
	random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	for _, fault := range plan {
		c.awaitHealth(names)
		victim := c.owner(c.nodes[0].session(names[random.IntN(len(names))]))
		time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) // to hit any moment of a call
		t.Logf("%s node %s", fault.name, victim.Name)
		fault.inject(victim, c.others(victim)[0])
	}
	c.awaitHealth(names)
	stop()
	calling.Wait()
	c.check(names)
}

// serviceClient returns a client whose every connection goes to a random node, as through a Service.
func (c *campaign) serviceClient() *host.Host {
	h, err := host.ConnectRemote(rig.Context(c.t), host.Remote{
		URL: "https://waxvm.localhost:7443", Key: c.newKey("default"), CA: c.nodes[0].caPEM(),
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, strings.TrimPrefix(c.nodes[rand.IntN(len(c.nodes))].URL, "https://"))
		},
	})
	rig.Must(c.t, err)
	c.t.Cleanup(func() { h.Close() })
	return h
}

// keepCalling repeats each call until it has a result, and then once more, as an agent that has lost the result would.
func (c *campaign) keepCalling(ctx context.Context, s *host.Session) {
	for number := 0; ctx.Err() == nil; number++ {
		id := fmt.Sprint(s.Name(), number)
		first := c.call(ctx, s, id)
		if again := c.call(ctx, s, id); ctx.Err() == nil && first == nil && again != nil {
			c.t.Errorf("%s succeeded, and its repetition ended with %v", id, again)
		}
		c.mu.Lock()
		if first == nil {
			c.acknowledged[s.Name()] = append(c.acknowledged[s.Name()], id)
		} else if errors.Is(first, host.ErrInterrupted) {
			c.interrupted++
		}
		c.mu.Unlock()
	}
}

func (c *campaign) call(ctx context.Context, s *host.Session, id string) error {
	for {
		cmd := s.Command(ctx, "sh", "-c", `curl -fsS http://`+rig.APIHost+`/run/$0 && sleep 0.5 && echo $0 >>/written`, id)
		cmd.ID = id
		err := cmd.Run()
		if _, exited := errors.AsType[*host.ExitError](err); err == nil || exited || ctx.Err() != nil {
			return err
		}
		if !errors.Is(err, host.ErrUnreachable) && !errors.Is(err, host.ErrInterrupted) {
			c.t.Errorf("%s failed with an error that no fault explains: %v", id, err)
			return err
		}
	}
}

// awaitHealth waits until the nodes all know of each other, and another call has succeeded in each session.
func (c *campaign) awaitHealth(names []string) {
	for _, n := range c.nodes {
		n.awaitMetric("waxvm_fleet_nodes", len(c.nodes))
	}
	count := func(name string) int {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.acknowledged[name])
	}
	before := map[string]int{}
	for _, name := range names {
		before[name] = count(name)
	}
	for _, name := range names {
		rig.PollUntil(c.t, "a call succeeds in "+name, func() bool { return count(name) > before[name]+1 }) // the first may be an old result
	}
}

func (c *campaign) check(names []string) {
	t, total := c.t, 0
	for _, name := range names {
		s := c.nodes[0].session(name)
		written := strings.Fields(rig.Output(t, rig.Script(t, s, "cat /written")))
		rig.Sleep(t, s)
		rig.WantCleanDisk(t, rig.SessionPath(c.volume, name, "disk.img"))
		c.mu.Lock()
		for _, id := range c.acknowledged[name] {
			if !slices.Contains(written, id) || c.runs[id] == 0 {
				t.Errorf("%s was acknowledged; its write exists: %t; it ran %d times", id, slices.Contains(written, id), c.runs[id])
			}
			total++
		}
		c.mu.Unlock()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, runs := range c.runs {
		if runs > 1 {
			t.Errorf("%s ran %d times", id, runs)
		}
	}
	t.Logf("under %d faults, %d IDs ran, %d were acknowledged, and %d were interrupted", *campaignRounds*len(faults), len(c.runs), total, c.interrupted)
}
