//go:build linux

package lifecycle

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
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
	seed = flag.Uint64("seed", 1, "the `seed` of TestFaultCampaign's choices")
)

// A campaign goes in rounds. In each, every session does a few things at random while one fault strikes,
// or none. Without a fault nothing may fail, and with one nothing may break a promise.
type campaign struct {
	t               *testing.T
	disk            smallDisk
	daemon          *exec.Cmd
	host            *host.Host
	idleDescriptors int // how many descriptors the daemon has with no VM

	mu       sync.Mutex
	sessions []*model
	counts   map[string]int
}

const minSessions, maxSessions = 2, 4

func TestFaultCampaign(t *testing.T) {
	t.Parallel()
	c := &campaign{t: t, disk: newSmallDisk(t, 1<<30), counts: map[string]int{}}
	c.startDaemon()
	t.Cleanup(c.killDaemon)
	var err error
	c.host, err = host.Connect(filepath.Join(c.disk.dir, "waxvm.sock"))
	rig.Must(t, err)
	defer c.host.Close()
	rig.Load(t, c.host)
	c.idleDescriptors = len(c.descriptors())
	for range minSessions {
		name := fmt.Sprint("s", rig.UniqueNumber())
		c.sessions = append(c.sessions, &model{rig.Create(t, c.host, name, host.Spec{Memory: rig.MinMemory, Disk: 1 << 30}), map[string]string{}, nil, map[string]bool{}})
		rig.Must(t, c.sessions[len(c.sessions)-1].call(rig.Context(t), name))
	}

	faults := []string{"daemon", "VMM", "vsock", "disk", "none"}
	for round, began := 0, time.Now(); !t.Failed() && (round < len(faults) || time.Since(began) < *soak); round++ {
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

func (c *campaign) startDaemon() {
	c.daemon = exec.Command(filepath.Join(rig.BinDir, "waxvm"), "serve", "--min-free-disk", "32M", "--max-memory", "384M")
	c.daemon.Env = append(os.Environ(), "WAXVM_DIR="+c.disk.dir, "WAXVM_JAIL=off")
	logs, _ := c.daemon.StderrPipe()
	rig.Must(c.t, c.daemon.Start())
	lines := bufio.NewReader(logs)
	rig.ReadUntil(c.t, lines, "msg=serving")
	go func() { _, _ = io.Copy(io.Discard, lines) }()
}

func (c *campaign) killDaemon() {
	_ = c.daemon.Process.Kill()
	if err := c.daemon.Wait(); c.daemon.ProcessState.Exited() {
		c.t.Errorf("the daemon had ended by itself: %v", err)
	}
}

func (c *campaign) runRound(round int, fault string) {
	ctx, cancel := context.WithTimeout(c.t.Context(), rig.Timeout)
	defer cancel()
	var (
		workers sync.WaitGroup
		struck  atomic.Bool
	)
	for i, m := range slices.Clone(c.sessions) {
		random := rand.New(rand.NewPCG(*seed, uint64(round*maxSessions+i)))
		workers.Go(func() {
			for step, gone := 0, false; (step < 3 || !struck.Load()) && !gone && ctx.Err() == nil; step++ {
				what, err := c.randomOperation(ctx, m, random, fault, fmt.Sprintf("r%05d-%d-%d", round, i, step))
				_, broken := errors.AsType[violation](err)
				if gone = what == "remove"; broken || ctx.Err() != nil || err != nil && (fault == "none" || fault == "daemon" && what == "fork") {
					c.t.Errorf("round %d, with the fault %s: %s in %s: %v", round, fault, what, m.Name(), err)
				} else if err != nil {
					what += " failed"
				}
				c.count(what)
			}
		})
	}
	random := rand.New(rand.NewPCG(^*seed, uint64(round)))
	time.Sleep(time.Duration(random.Int64N(int64(1500 * time.Millisecond)))) // where in the work it strikes
	c.injectFault(fault, random)
	struck.Store(true)
	workers.Wait()
	c.disk.unfill()
	c.recoverSessions(ctx)
}

// rig.WantCleanDisk holds a disk to e2fsck. Linux doesn't free the unlinked files of one that has met a write error,
// as it does when the host's disk fills. So such a disk may first have the repairs that e2fsck makes unasked.
func (c *campaign) wantCleanDisk(m *model) {
	const stateAt, hasErrors = 1024 + 0x3a, 2
	path, state := m.path(c.disk.dir, "disk.img"), make([]byte, 1)
	disk, _ := os.Open(path)
	defer disk.Close()
	if _, _ = disk.ReadAt(state, stateAt); state[0]&hasErrors != 0 { // e2fsck tells of a disk that can't be read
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
	switch choice := random.IntN(14); {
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
		copies, err := m.Fork(ctx, host.SnapshotOptions{WithMemory: random.IntN(2) == 0}, "s-"+name)
		if err == nil && !c.addSession(m.copyAs(copies[0])) {
			err = c.host.Remove(ctx, "s-"+name)
		}
		return "fork", err
	case choice == 8 && c.dropSession(m):
		return "remove", errors.Join(m.verify(ctx), c.host.Remove(ctx, m.Name()))
	}
	return "call", m.call(ctx, name)
}

// addSession adds a session, unless it is nil, and reports whether there is room for one.
func (c *campaign) addSession(m *model) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := len(c.sessions) < maxSessions
	if room && m != nil {
		c.sessions = append(c.sessions, m)
	}
	return room
}

// dropSession lets go of a session, if there are enough.
func (c *campaign) dropSession(m *model) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	enough := len(c.sessions) > minSessions
	c.sessions = slices.DeleteFunc(c.sessions, func(other *model) bool { return enough && other == m })
	return enough
}

func (c *campaign) injectFault(fault string, random *rand.Rand) {
	switch fault {
	case "daemon":
		c.killDaemon()
		c.startDaemon()
	case "disk":
		c.disk.fill(0)
	case "VMM", "vsock":
		rig.PollUntil(c.t, "there is a VM to kill", func() bool { return c.killProcess(fault, random) })
	}
	c.count("fault: " + fault)
}

// killProcess kills one of a VM's, if there is a VM. On Firecracker, the VMM is the vsock device too.
func (c *campaign) killProcess(which string, random *rand.Rand) bool {
	records, _ := filepath.Glob(rig.SessionPath(c.disk.dir, "*", "vm/vm.json"))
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

// recoverSessions removes what an operation that failed may have left, and sees every guest that is up work again.
func (c *campaign) recoverSessions(ctx context.Context) {
	all, err := c.host.List(ctx)
	rig.Must(c.t, err)
	for _, info := range all {
		i := slices.IndexFunc(c.sessions, func(m *model) bool { return m.Name() == info.Name })
		if i < 0 {
			rig.Must(c.t, c.host.Remove(ctx, info.Name))
			continue
		}
		// A guest may learn only from its next call that its disk has failed, and then boots again.
		for failures := []error{}; info.State == host.Awake; {
			err := c.sessions[i].call(ctx, fmt.Sprint("a", rig.UniqueNumber()))
			if err == nil {
				break
			}
			if failures = append(failures, err); len(failures) == 3 {
				c.t.Fatalf("%s does not recover: %v", info.Name, failures)
			}
		}
	}
	c.wantNoLeak()
}

func (c *campaign) descriptors() (open []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", c.daemon.Process.Pid))
	for _, link := range links {
		target, _ := os.Readlink(link)
		open = append(open, target)
	}
	return open
}

// wantNoLeak allows each VM up to two processes, a descriptor for each, and one connection.
func (c *campaign) wantNoLeak() {
	var leak string
	defer func() {
		if leak != "" {
			c.t.Error(leak)
		}
	}()
	rig.PollUntil(c.t, "nothing is leaked", func() bool {
		awake := rig.Load(c.t, c.host).Awake
		if leak = ""; len(rig.ProcessesIn(c.disk.dir)) > 2*awake || len(c.descriptors()) > c.idleDescriptors+3*awake {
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

var campaignFiles = regexp.MustCompile(`^(/(lock|serve.lock|waxvm.sock|spare|throwaway|snapshots|images(/[^.].*)?|sessions` +
	`(/s[^/]*(/(session.json|usage.json(.new)?|disk.img|console.log|crash|memory(/(ram|devices|memory.json))?|vm(/.*)?))?)?))?$`)
