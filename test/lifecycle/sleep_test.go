//go:build linux

package lifecycle

import (
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestDiskOutlastsSleepAndCrash(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "disk", host.Spec{Disk: 1 << 30})

	// One process is slow to handle SIGTERM, and another needs SIGKILL.
	rig.WantOutput(t, s, `setsid -f sh -c "trap 'sleep 0.5; echo term >/root/polite; exit' TERM; echo ready; sleep 600 & wait" | head -n1`, "ready\n")
	release := rig.HoldCuts() // without an ID, a caller that is away when the VM ends is not told the signal
	defer release()
	stubborn := rig.Script(t, s, "trap '' TERM; echo ready; sleep 600")
	rig.WantNext(t, rig.StartReading(t, stubborn), "ready\n")
	rig.Output(t, rig.Script(t, s, "seq 1 1000 >/root/f"))
	rig.Sleep(t, s)
	rig.WantEnding(t, stubborn, stubborn.Wait(), rig.Ending{Outcome: host.Interrupted, Code: -1, Signal: syscall.SIGKILL})
	release()
	rig.WantNoProcessIn(t, dir)
	rig.WantCleanDisk(t, rig.SessionPath(dir, "disk", "disk.img"))
	rig.WantOutput(t, s, "cat /root/polite; cksum </root/f", "term\n"+seqChecksum)

	writer := rig.Script(t, s, `seq 1 1000 >/root/g; sync; i=0
		while :; do i=$((i+1)); echo $i >/root/other-$i; [ $i != 200 ] || { sync /root/other-1; echo busy; }; done`)
	rig.WantNext(t, rig.StartReading(t, writer), "busy\n")
	rig.VMMProcess(t, s).Kill()
	rig.WantEnding(t, writer, writer.Wait(), rig.Interrupted)
	rig.WantOutput(t, s, "cksum </root/g", seqChecksum)
	rig.Sleep(t, s)
	rig.WantCleanDisk(t, rig.SessionPath(dir, "disk", "disk.img"))
}

// seqChecksum is the output of `seq 1 1000 | cksum`.
const seqChecksum = "1830648734 3893\n"
