//go:build linux

package lifecycle

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

var (
	soak = flag.Duration("soak", 0, "run TestFaultCampaign for this `long`")
	seed = flag.Uint64("seed", 1, "the `seed` of the random choices of the campaigns")
)

// A campaign runs in rounds. In each round every session does a few random operations, and at most one fault is injected.
// Without a fault, no operation may fail. With a fault, an operation may fail but must not cause a violation.
type campaign struct {
	t               *testing.T
	disk            smallDisk
	daemon          *rig.KillableDaemon
	endpoint        rig.Endpoint
	host            *host.Host
	idleDescriptors int // how many descriptors the daemon has with no VM

	mu       sync.Mutex
	sessions []*model
	counts   map[string]int
}

const minSessions, maxSessions = 2, 4

func TestFaultCampaign(t *testing.T) {
	t.Parallel()
	c := &campaign{t: t, disk: newSmallDisk(t, 1<<30), endpoint: rig.NewEndpoint(), counts: map[string]int{}}
	c.serve()
	operator, err := host.Connect(filepath.Join(c.disk.dir, "waxvm.sock"))
	rig.Must(t, err)
	defer operator.Close()
	release := rig.HoldCuts() // the count of descriptors must include the client's connection
	defer release()
	c.host = c.endpoint.Client(t, operator, c.disk.dir)
	rig.Load(t, c.host)
	c.idleDescriptors = len(c.descriptors())
	release()
	for i := range minSessions { // the first has no checkpoints
		name := fmt.Sprint("s", rig.UniqueNumber())
		c.sessions = append(c.sessions, newModel(rig.Create(t, c.host, name, host.Spec{Memory: rig.MinMemory, Disk: 1 << 30, Checkpoints: 4 * i}), i > 0))
		rig.Must(t, c.sessions[len(c.sessions)-1].call(rig.Context(t), name))
	}

	faults := []string{"daemon", "VMM", "vsock", "disk", "none"}
	began := time.Now()
	for round := 0; !t.Failed() && (round < len(faults) || time.Since(began) < *soak); round++ {
		c.runRound(round, faults[round%len(faults)])
	}
	for _, m := range c.sessions {
		rig.Must(t, errors.Join(m.verify(rig.Context(t)), m.Wake(rig.Context(t)), m.Sleep(rig.Context(t))))
		c.wantCleanDisk(m)
		rig.Must(t, c.host.Remove(rig.Context(t), m.Name()))
	}
	c.wantNoLeak()
	t.Logf("seed %d: %v", *seed, c.counts)
}

// serve starts the campaign's daemon. Only three of the smallest VMs fit in its memory.
func (c *campaign) serve() {
	flags := append([]string{"--min-free-disk", "32M", "--max-memory", "384M"}, c.endpoint.Flags()...)
	c.daemon = rig.StartKillableDaemon(c.t, c.disk.dir, flags...)
}

func (c *campaign) runRound(round int, fault string) {
	ctx, cancel := context.WithTimeout(c.t.Context(), rig.Timeout)
	defer cancel()
	var (
		workers  sync.WaitGroup
		injected atomic.Bool
	)
	for i, m := range slices.Clone(c.sessions) {
		random := rand.New(rand.NewPCG(*seed, uint64(round*maxSessions+i)))
		workers.Go(func() {
			for step := 0; (step < 3 || !injected.Load()) && ctx.Err() == nil; step++ {
				what, err := c.randomOperation(ctx, m, random, fault, fmt.Sprintf("r%05d-%d-%d", round, i, step))
				_, broken := errors.AsType[violation](err)
				removed := what == "remove"
				if broken || ctx.Err() != nil || err != nil && (fault == "none" || fault == "daemon" && what == "fork") {
					c.t.Errorf("round %d, with the fault %s: %s in %s: %v", round, fault, what, m.Name(), err)
				} else if err != nil {
					what += " failed"
				}
				c.count(what)
				if removed {
					return
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(^*seed, uint64(round)))
	time.Sleep(time.Duration(random.Int64N(int64(1500 * time.Millisecond)))) // the fault comes at a random point in the work
	c.injectFault(fault, random)
	injected.Store(true)
	workers.Wait()
	c.disk.unfill()
	c.recoverSessions(ctx)
}

// wantCleanDisk checks a session's disk with e2fsck. A disk meets write errors when the host's disk fills,
// and Linux then doesn't free its unlinked files. So a copy of such a disk first gets e2fsck's automatic repairs.
func (c *campaign) wantCleanDisk(m *model) {
	const stateAt, hasErrors = 1024 + 0x3a, 2
	path, state := rig.SessionPath(c.disk.dir, m.Name(), "disk.img"), make([]byte, 1)
	disk, _ := os.Open(path)
	defer disk.Close()
	_, _ = disk.ReadAt(state, stateAt) // if this fails, so does e2fsck
	if state[0]&hasErrors != 0 {
		repaired := filepath.Join(c.t.TempDir(), "disk.img")
		_ = exec.Command("sh", "-c", `cp --sparse=always "$0" "$1" && PATH=$PATH:/usr/sbin e2fsck -fp "$1"`, path, repaired).Run()
		path = repaired
		c.count("write error")
	}
	rig.WantCleanDisk(c.t, path)
}

func (c *campaign) count(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[what]++
}

func (c *campaign) randomOperation(ctx context.Context, m *model, random *rand.Rand, fault, name string) (what string, _ error) {
	switch choice := random.IntN(17); {
	case choice < 2:
		return "copy", m.writeFile(ctx, name)
	case choice < 4:
		return "retry", m.retry(ctx, random)
	case choice == 4:
		return "verify", errors.Join(m.verify(ctx), m.prune(ctx))
	case choice == 5:
		return "pause", m.Pause(ctx)
	case choice == 6:
		err := errors.Join(m.Wake(ctx), m.Sleep(ctx))
		if err == nil && fault == "none" {
			c.wantCleanDisk(m)
			c.count("e2fsck")
		}
		return "sleep", err
	case choice == 7 && c.addSession(nil):
		copies, err := m.Fork(ctx, host.SnapshotOptions{WithMemory: random.IntN(2) == 0, WithCheckpoints: random.IntN(2) == 0}, "s-"+name)
		if err == nil && !c.addSession(m.copyAs(copies[0])) {
			err = c.host.Remove(ctx, "s-"+name)
		}
		return "fork", err
	case choice == 8 && c.dropSession(m):
		return "remove", errors.Join(m.verify(ctx), c.host.Remove(ctx, m.Name()))
	case choice == 9:
		return "restore", m.restore(ctx, name)
	case choice >= 10 && choice <= 13 && m.hasCheckpoints:
		return "undo", m.undo(ctx, name)
	}
	return "call", m.call(ctx, name)
}

// addSession reports whether the campaign has fewer than maxSessions. If so, it adds m, unless m is nil.
func (c *campaign) addSession(m *model) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	fits := len(c.sessions) < maxSessions
	if fits && m != nil {
		c.sessions = append(c.sessions, m)
	}
	return fits
}

// dropSession takes a session out of the campaign, unless it is the last with checkpoints, or the last without. It reports whether it did.
func (c *campaign) dropSession(m *model) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	isAlike := func(other *model) bool { return other != m && other.hasCheckpoints == m.hasCheckpoints }
	enough := slices.ContainsFunc(c.sessions, isAlike)
	c.sessions = slices.DeleteFunc(c.sessions, func(other *model) bool { return enough && other == m })
	return enough
}

func (c *campaign) injectFault(fault string, random *rand.Rand) {
	switch fault {
	case "daemon":
		c.daemon.Kill()
		c.daemon.Start()
	case "disk":
		c.disk.fill(0)
	case "VMM", "vsock":
		rig.PollUntil(c.t, "there is a VM to kill", func() bool { return c.killProcess(fault, random) })
	}
	c.count("fault: " + fault)
}

// killProcess kills the VMM or the vsock process of a random VM, and reports whether it found one.
// On Firecracker, the VMM is the vsock process too.
func (c *campaign) killProcess(which string, random *rand.Rand) bool {
	records, _ := filepath.Glob(rig.SessionPath(c.disk.dir, "*", "vm/vm.json"))
	scratch, _ := filepath.Glob(c.disk.dir + "/blank-vms/*/vm/vm.json")
	records = append(records, scratch...)
	if len(records) == 0 {
		return false
	}
	var record rig.VMRecord
	text, _ := os.ReadFile(records[random.IntN(len(records))])
	if json.Unmarshal(text, &record) != nil {
		return false
	}
	pid := record.Processes[0].PID
	if which == "vsock" {
		pid = record.Processes[len(record.Processes)-1].PID
	}
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return rig.WorksIn(fmt.Sprint("/proc/", pid), c.disk.dir) && unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil
}

// recoverSessions removes any session that a failed operation has left behind, and every snapshot.
// It checks that each awake guest runs a call again.
func (c *campaign) recoverSessions(ctx context.Context) {
	snapshots, err := c.host.Snapshots(ctx)
	rig.Must(c.t, err)
	for _, snapshot := range snapshots {
		rig.Must(c.t, c.host.RemoveSnapshot(ctx, snapshot.Name))
	}
	all, err := c.host.List(ctx)
	rig.Must(c.t, err)
	for _, info := range all {
		i := slices.IndexFunc(c.sessions, func(m *model) bool { return m.Name() == info.Name })
		if i < 0 {
			rig.Must(c.t, c.host.Remove(ctx, info.Name))
			continue
		}
		// A guest may learn only from its next call that its disk has failed, and then boots again.
		var failures []error
		for info.State == host.Awake {
			err := c.sessions[i].call(ctx, fmt.Sprint("a", rig.UniqueNumber()))
			if err == nil {
				break
			}
			failures = append(failures, err)
			if len(failures) == 3 {
				c.t.Fatalf("%s does not recover: %v", info.Name, failures)
			}
		}
	}
	c.wantNoLeak()
}

func (c *campaign) descriptors() (open []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", c.daemon.PID()))
	for _, link := range links {
		target, _ := os.Readlink(link)
		open = append(open, target)
	}
	return open
}

// wantNoLeak checks the processes, descriptors and files. Each VM may have two processes, a descriptor for each, and one connection.
func (c *campaign) wantNoLeak() {
	var leak string
	defer func() {
		if leak != "" {
			c.t.Error(leak)
		}
	}()
	rig.PollUntil(c.t, "nothing is leaked", func() bool {
		awake := rig.Load(c.t, c.host).Awake
		leak = ""
		if len(rig.ProcessesIn(c.disk.dir)) > 2*awake || len(c.descriptors()) > c.idleDescriptors+3*awake {
			leak = fmt.Sprintf("%d VMs have the processes %q, and the daemon has %q", awake, rig.ProcessesIn(c.disk.dir), c.descriptors())
		}
		_ = filepath.WalkDir(c.disk.dir, func(path string, _ fs.DirEntry, _ error) error {
			if name := strings.TrimPrefix(path, c.disk.dir); !campaignFiles.MatchString(name) {
				leak = name + " is left"
			}
			return nil
		})
		return leak == ""
	})
}

var campaignFiles = regexp.MustCompile(`^(/(lock|serve.lock|waxvm.sock|keys.json|e2b.secret|e2b(/uploads|/templates)?|usage.json(.new)?|spare|throwaway|snapshots|blank-vms|blanks(/[^/]*(/(ram|devices|blank.json))?)?|images(/[^.].*)?|sessions` +
	`(/s[^/]*(/(session.json|usage.json(.new)?|disk.img|console.log|activity.log|crash|memory(/(ram|devices|memory.json))?|vm(/.*)?))?)?))?$`)
