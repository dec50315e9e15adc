//go:build linux && fleet

package fleet

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/kube"
	"github.com/waxvm/waxvm/test/internal/nodes"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A testFleet is a Kubernetes API server, a volume and some nodes, all of which last until the test ends.
type testFleet struct {
	t       *testing.T
	cluster *kube.Cluster
	dir     string // has the nodes' own directories
	volume  string
	nodes   []*node
}

// A node is a member of a testFleet. Its methods fail the test instead of returning errors.
type node struct {
	*nodes.Node
	t *testing.T
}

// smallSpec describes a session that is quick to pause, and stays awake unless it is evicted.
var smallSpec = host.Spec{Memory: rig.MinMemory, Disk: 256 << 20, IdleTimeout: time.Hour}

// startFleet starts count nodes, called a, b and so on. The flags are for each `waxvm serve`.
func startFleet(t *testing.T, count int, flags ...string) *testFleet {
	t.Helper()
	f := newFleet(t)
	rig.Must(t, rig.SeedImages(f.volume))
	for range count {
		f.addNode(flags...).start()
	}
	return f
}

// newFleet returns a fleet with an empty volume, and no node yet.
func newFleet(t *testing.T) *testFleet {
	t.Helper()
	dir, err := os.MkdirTemp(rig.TempDir, "fleet-")
	rig.Must(t, err)
	f := &testFleet{t: t, cluster: startKubernetes(t), dir: dir, volume: filepath.Join(dir, "volume")}
	rig.Must(t, os.Mkdir(f.volume, 0o700))
	t.Cleanup(func() { rig.Must(t, os.RemoveAll(dir)) })
	return f
}

// addNode returns a node that has yet to be started.
func (f *testFleet) addNode(flags ...string) *node {
	f.t.Helper()
	made, err := nodes.New(nodes.Options{
		Root: rig.Root, Cluster: f.cluster, Volume: f.volume, Dir: fmt.Sprintf("%s/%c", f.dir, 'a'+len(f.nodes)), Flags: flags, CanBeCut: true,
	})
	n := &node{made, f.t}
	f.t.Cleanup(func() {
		rig.Must(f.t, n.Close())
		n.killVMs()
		if log := n.Log(); f.t.Failed() {
			f.t.Logf("the end of node %s's log:\n%s", n.Name, log[max(0, len(log)-48<<10):])
		}
	})
	rig.Must(f.t, err)
	f.nodes = append(f.nodes, n)
	return n
}

// owner returns the node on which a session is awake.
func (f *testFleet) owner(s *host.Session) *node {
	f.t.Helper()
	info := rig.Info(f.t, s)
	i := slices.IndexFunc(f.nodes, func(n *node) bool { return n.Name == info.Node })
	if i < 0 || info.State != host.Awake {
		f.t.Fatalf("%s is %s on node %q, want it awake on one of the fleet's", s.Name(), info.State, info.Node)
	}
	return f.nodes[i]
}

// others returns the nodes other than one.
func (f *testFleet) others(than *node) []*node {
	return slices.DeleteFunc(slices.Clone(f.nodes), func(n *node) bool { return n == than })
}

// newKey returns a key to a project.
func (f *testFleet) newKey(project string) string {
	f.t.Helper()
	key, err := f.nodes[0].CreateKey(rig.Context(f.t), host.Key{Project: project})
	rig.Must(f.t, err)
	return key
}

func (n *node) start() {
	n.t.Helper()
	rig.Must(n.t, n.Start(rig.Context(n.t)))
}

// drain stops the daemon with SIGTERM, and waits until it has exited.
func (n *node) drain() {
	n.t.Helper()
	rig.Must(n.t, n.Terminate(rig.Context(n.t)))
}

// kill kills the daemon and its VMs, as the loss of its machine would.
func (n *node) kill() {
	n.t.Helper()
	n.signalAll(syscall.SIGSTOP) // so that none of them sees another end
	n.Signal(syscall.SIGKILL)
	n.killVMs()
	<-n.Exited()
}

func (n *node) killVMs() {
	n.t.Helper()
	for began := time.Now(); n.signalVMs(syscall.SIGKILL) > 0; time.Sleep(20 * time.Millisecond) { // the test's context may have ended
		if time.Since(began) > rig.Timeout {
			n.t.Fatalf("node %s has processes that can't be killed", n.Name)
		}
	}
}

// signalAll signals the daemon and its VMs.
func (n *node) signalAll(signal syscall.Signal) {
	n.Signal(signal)
	n.signalVMs(signal)
}

// signalVMs signals the processes that work in the node's own directory, and counts them.
func (n *node) signalVMs(signal syscall.Signal) (count int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if pid > 1 && rig.WorksIn("/proc/"+entry.Name(), n.Dir) && unix.Kill(pid, signal) == nil {
			count++
		}
	}
	return count
}

// awaitMetric waits until one of the node's metrics has a value.
func (n *node) awaitMetric(name string, value int) {
	n.t.Helper()
	line := fmt.Sprintln(name, value)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	rig.PollUntil(n.t, "node "+n.Name+" reports "+line, func() bool {
		response, err := client.Get(n.MonitorURL + "/metrics")
		rig.Must(n.t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		rig.Must(n.t, err)
		return strings.Contains(string(text), "\n"+line)
	})
}

// session returns a session as it is used through this node.
func (n *node) session(name string) *host.Session {
	n.t.Helper()
	return rig.Session(n.t, n.Host, name)
}

// caPEM returns the CA of the nodes' URLs.
func (n *node) caPEM() []byte {
	return []byte(rig.ReadText(n.t, filepath.Join(n.Volume, "tls/ca.pem")))
}

// client returns a client of the node's URL, with a key.
func (n *node) client(key string) *host.Host {
	n.t.Helper()
	h, err := host.ConnectRemote(rig.Context(n.t), host.Remote{URL: n.URL, Key: key, CA: n.caPEM()})
	rig.Must(n.t, err)
	n.t.Cleanup(func() { h.Close() })
	return h
}

// retryWhileUnreachable calls do until it succeeds. Each failure must be ErrUnreachable.
func retryWhileUnreachable(t *testing.T, what string, do func() error) {
	t.Helper()
	rig.PollUntil(t, what, func() bool {
		err := do()
		if err != nil && !errors.Is(err, host.ErrUnreachable) {
			t.Fatalf("while waiting until %s: %v", what, err)
		}
		return err == nil
	})
}
