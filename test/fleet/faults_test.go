//go:build linux && fleet

package fleet

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestKilledNodeLosesNoAcknowledgedWrite(t *testing.T) {
	f := startFleet(t, 2)
	s := rig.Create(t, f.nodes[0].Host, "s", smallSpec)
	rig.Output(t, rig.ScriptAs(t, s, "done", "echo done >>/log"))
	first := f.owner(s)
	s = f.others(first)[0].session("s")
	const script = "echo cut >>/log; sync; echo started; sleep 1000"
	running := rig.ScriptAs(t, s, "cut", script)
	rig.WantNext(t, rig.StartReading(t, running), "started\n")

	first.kill()
	if err := running.Wait(); !errors.Is(err, host.ErrInterrupted) {
		t.Errorf("the call that was running ended with %v", err)
	}
	if err := rig.ScriptAs(t, s, "cut", script).Run(); !errors.Is(err, host.ErrInterrupted) {
		t.Errorf("its repetition ended with %v", err)
	}
	rig.Output(t, rig.ScriptAs(t, s, "done", "echo done >>/log"))
	rig.WantGuestFile(t, s, "/log", "done\ncut\n")
}

func TestStoppedNodeKeepsItsSessions(t *testing.T) {
	f := startFleet(t, 2)
	s := rig.Create(t, f.nodes[0].Host, "s", smallSpec)
	boot := rig.Output(t, rig.Script(t, s, printBootID))
	owner := f.owner(s)
	other := f.others(owner)[0]
	s = other.session("s")

	owner.signalAll(syscall.SIGSTOP)
	other.awaitMetric("waxvm_fleet_nodes", 1)
	rig.WantKind(t, rig.Script(t, s, "true").Run(), host.ErrUnreachable, "the node "+owner.Name+" has the session")
	if all, err := other.List(rig.Context(t)); err != nil || len(all) != 1 || all[0].Node != owner.Name {
		t.Errorf("the list is %+v (%v)", all, err)
	}
	rig.WantOutput(t, rig.Create(t, other.Host, "new", smallSpec), "echo works", "works\n")

	owner.signalAll(syscall.SIGCONT)
	other.awaitMetric("waxvm_fleet_nodes", 2)
	rig.WantOutput(t, s, printBootID, boot)
}

func TestWorkGoesOnWithoutTheAPIServer(t *testing.T) {
	f := startFleet(t, 2)
	ctx := rig.Context(t)
	awake, asleep := rig.Create(t, f.nodes[0].Host, "awake", smallSpec), rig.Create(t, f.nodes[0].Host, "asleep", smallSpec)
	boot := rig.Output(t, rig.Script(t, awake, printBootID))

	f.cluster.StopAPIServer()
	for _, n := range f.nodes {
		n.awaitMetric("waxvm_fleet_lease_held", 0)
		rig.WantOutput(t, n.session("awake"), printBootID, boot)
		if !n.IsReady(ctx) {
			t.Errorf("node %s is not ready", n.Name)
		}
	}
	rig.WantKind(t, asleep.Wake(ctx), host.ErrUnreachable, "Kubernetes")

	rig.Must(t, f.cluster.StartAPIServer(ctx))
	retryWhileUnreachable(t, "the session wakes", func() error { return asleep.Wake(ctx) })
	for _, n := range f.nodes {
		n.awaitMetric("waxvm_fleet_lease_held", 1)
		n.awaitMetric("waxvm_fleet_nodes", 2)
	}
	rig.WantOutput(t, awake, printBootID, boot)
}

// A local file system never takes a lock away. So this does what a node does once it has taken one of a lost node's locks.
func TestNodeThatIsTakenForLostKillsItsVMAndItsEgress(t *testing.T) {
	f := startFleet(t, 1)
	n, upstream := f.nodes[0], rig.NewUpstream(t)
	connected, closed := make(chan struct{}), make(chan struct{})
	upstream.HandleFunc("/hold", func(_ http.ResponseWriter, r *http.Request) {
		close(connected)
		<-r.Context().Done()
		close(closed)
	})
	s := rig.Create(t, n.Host, "s", upstream.Spec)
	call := rig.ScriptAs(t, s, "holding", "curl -sS http://"+rig.APIHost+"/hold")
	rig.Must(t, call.Start())
	await(t, connected, "the guest connects")
	vmm := rig.VMMProcess(t, s)

	own, _ := filepath.Glob(f.volume + "/nodes/*")
	rig.Must(t, os.RemoveAll(own[0]))
	await(t, closed, "the guest's connection closes")
	rig.PollUntil(t, "the VM ends", vmm.Exited)
	if err := call.Wait(); !errors.Is(err, host.ErrInterrupted) {
		t.Errorf("the call ended with %v", err)
	}
	rig.WantOutput(t, s, rig.FetchHello, "hello\n")
}

func await(t *testing.T, event <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-event:
	case <-rig.Context(t).Done():
		t.Fatalf("still waiting until %s", what)
	}
}
