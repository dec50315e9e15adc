//go:build linux

package lifecycle

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestOpenAdoptsARunningVM(t *testing.T) {
	t.Parallel()
	ctx, dir := rig.Context(t), rig.StateDir(t)
	first := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, first, "kept", host.Spec{})
	call := rig.ScriptWithID(t, s, "mkfifo /root/go; echo before; cat /root/go")
	rig.WantNext(t, rig.StartReading(t, call), "before\n")
	vm := rig.VM(t, s)
	rig.CloseHost(t, first)
	_, err := s.Info(ctx)
	if ended := call.Wait(); !errors.Is(ended, host.ErrClosed) || !errors.Is(err, host.ErrClosed) {
		t.Errorf("after Close, the call gave %v and Info %v, want ErrClosed", ended, err)
	}

	second := rig.OpenHost(t, host.Config{Dir: dir, OrphanTimeout: time.Second})
	s = rig.Session(t, second, "kept")
	rig.WantSameVM(t, s, vm)
	rig.Output(t, rig.Script(t, s, "echo after >/root/go"))
	if got := rig.Output(t, s.Attach(ctx, call.ID)); got != "before\nafter\n" {
		t.Errorf("the call printed %q, want before and after", got)
	}

	// With no host, the guest shuts down cleanly by itself.
	rig.Output(t, rig.Script(t, s, "seq 1 1000 >/root/f"))
	rig.CloseHost(t, second)
	rig.PollUntil(t, "the orphan sleeps", func() bool { return len(rig.ProcessesIn(dir)) == 0 })
	rig.WantCleanDisk(t, rig.SessionPath(dir, "kept", "disk.img"))
	s = rig.Session(t, rig.OpenHost(t, host.Config{Dir: dir}), "kept")
	rig.WantOutput(t, s, "cksum </root/f", seqChecksum)
}

func TestOneVMMPerDisk(t *testing.T) {
	t.Parallel()
	ctx, process := rig.Context(t), startHostProcess(t)
	rig.Create(t, process.connect(), "one", host.Spec{})
	if _, err := host.Open(host.Config{Dir: process.dir, Assets: rig.AssetsDir}); !errors.Is(err, host.ErrLocked) {
		t.Errorf("opening another process's directory gave %v, want ErrLocked", err)
	}

	s := rig.Session(t, process.connect(), "one")
	rig.Must(t, s.Wake(ctx))

	// A host that can't find the VM still can't boot another from its disk.
	vmm, vmDir, hidden := rig.VMMProcess(t, s), rig.SessionPath(process.dir, "one", "vm"), filepath.Join(process.dir, "hidden")
	process.kill()
	rig.Must(t, os.Rename(vmDir, hidden))
	process.start()
	if err := s.Wake(ctx); !errors.Is(err, host.ErrLocked) {
		t.Errorf("a second boot from the disk gave %v, want ErrLocked", err)
	}
	process.kill()
	rig.Must(t, os.Rename(hidden, vmDir))

	process.start()
	if pid := rig.VM(t, s).PID; pid != vmm.PID {
		t.Errorf("the VMM is %d, want still %d", pid, vmm.PID)
	}
	rig.Must(t, process.connect().Remove(ctx, "one"))
	if !vmm.Exited() {
		t.Error("the VMM outlives its session")
	}
}

// If a VMM inherited the disk lock of another session, that session could not boot again.
func TestSessionsStartSideBySide(t *testing.T) {
	ctx, woken := rig.Context(t), make(chan error)
	sessions := make([]*host.Session, rig.UnlessShort(4, 2))
	for i := range sessions {
		sessions[i] = rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: rig.MinMemory})
	}
	for _, s := range sessions {
		go func() { woken <- s.Wake(ctx) }()
	}
	var err error
	for range sessions {
		err = errors.Join(err, <-woken)
	}
	rig.Must(t, err)
	rig.Sleep(t, sessions[0])
	rig.WantOutput(t, sessions[0], "echo ok", "ok\n")
	for _, s := range sessions {
		rig.VM(t, s)
	}
}

// Under QEMU, the last of a VM's processes is waxvm-vsock.
func TestVMEndsWithAnyOfItsProcesses(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "whole", host.Spec{})
	call := rig.Script(t, s, "echo ready; sleep 600")
	rig.WantNext(t, rig.StartReading(t, call), "ready\n")
	record := rig.ReadVMRecord(t, rig.SessionPath(dir, "whole", "vm"))
	rig.OpenProcess(t, record.Processes[len(record.Processes)-1].PID).Kill()
	rig.WantEnding(t, call, call.Wait(), rig.Interrupted)
	rig.WantNoProcessIn(t, dir)
	rig.WantOutput(t, s, "echo ok", "ok\n")
}

// startUnrelatedProcess starts a process that is no VMM, and returns a VM record that matches it.
// end sends it SIGTERM, and returns the signal that killed it. Any other signal came from a host.
func startUnrelatedProcess(t *testing.T) (_ rig.VMRecord, end func() syscall.Signal) {
	cmd := exec.Command("sleep", "600")
	rig.Must(t, cmd.Start())
	end = func() syscall.Signal {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		if cmd.ProcessState == nil {
			_ = cmd.Process.Release() // a host has reaped it
			return syscall.SIGKILL
		}
		status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
		return status.Signal()
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid))
	rig.Must(t, err)
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	rig.Must(t, err)
	const startedField = 21
	return rig.VMRecord{Format: 1, HostBoot: strings.TrimSpace(string(boot)), Processes: []rig.RecordedProcess{{PID: cmd.Process.Pid, Started: strings.Fields(string(stat))[startedField]}}}, end
}

func writeVMRecord(t *testing.T, dir, name string, record rig.VMRecord) {
	t.Helper()
	var directory syscall.Stat_t
	rig.Must(t, errors.Join(os.Mkdir(rig.SessionPath(dir, name, "vm"), 0o700), syscall.Stat(rig.SessionPath(dir, name, "vm"), &directory)))
	text, err := json.Marshal(struct {
		rig.VMRecord
		Directory map[string]uint64 `json:"folder"`
	}{record, map[string]uint64{"device": directory.Dev, "inode": directory.Ino}})
	rig.Must(t, errors.Join(err, os.WriteFile(rig.SessionPath(dir, name, "vm/vm.json"), text, 0o600)))
	rig.Must(t, os.WriteFile(rig.SessionPath(dir, name, "vm/vsock.sock"), nil, 0o600))
}

func TestOpenAdoptsNoUnrelatedProcess(t *testing.T) {
	dir := rig.StateDir(t)
	for name, c := range map[string]struct {
		alter func(*rig.VMRecord)
		state host.State
	}{
		"another boot":  {func(r *rig.VMRecord) { r.HostBoot = "00000000-0000-0000-0000-000000000000" }, host.Asleep},
		"a reused pid":  {func(r *rig.VMRecord) { r.Processes[0].Started = "1" }, host.Asleep},
		"a true record": {func(*rig.VMRecord) {}, host.Awake}, // the control: only the altered field keeps the others from being adopted
	} {
		t.Run(name, func(t *testing.T) {
			h := rig.OpenHost(t, host.Config{Dir: dir})
			rig.Create(t, h, "stale", host.Spec{})
			rig.CloseHost(t, h)
			record, end := startUnrelatedProcess(t)
			c.alter(&record)
			writeVMRecord(t, dir, "stale", record)

			h = rig.OpenHost(t, host.Config{Dir: dir})
			if state := rig.Info(t, rig.Session(t, h, "stale")).State; state != c.state {
				t.Errorf("the session is %s, want %s", state, c.state)
			}
			if c.state == host.Asleep {
				rig.Must(t, h.Remove(rig.Context(t), "stale"))
			} else {
				rig.CloseHost(t, h)
				rig.Must(t, os.RemoveAll(rig.SessionPath(dir, "stale", "")))
			}
			if signal := end(); signal != syscall.SIGTERM {
				t.Errorf("the bystander was %v", signal)
			}
		})
	}
}

func TestVMOfANewerWaxvmIsLeftAlone(t *testing.T) {
	ctx, dir := rig.Context(t), rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "newer", host.Spec{})
	record, end := startUnrelatedProcess(t)
	record.Format = 99
	writeVMRecord(t, dir, "newer", record)
	defer os.RemoveAll(rig.SessionPath(dir, "newer", "vm"))
	for use, err := range map[string]error{"Wake": s.Wake(ctx), "Sleep": s.Sleep(ctx), "Remove": h.Remove(ctx, "newer")} {
		if !errors.Is(err, host.ErrNewerFormat) {
			t.Errorf("%s gave %v, want ErrNewerFormat", use, err)
		}
	}
	if signal := end(); signal != syscall.SIGTERM {
		t.Errorf("its VMM was %v", signal)
	}
}

func TestRemoveDoesNotWaitForAVMThatIsSilent(t *testing.T) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	rig.Create(t, h, "silent", host.Spec{})
	rig.CloseHost(t, h)
	record, end := startUnrelatedProcess(t)
	defer end()
	writeVMRecord(t, dir, "silent", record)
	vmm := rig.OpenProcess(t, record.Processes[0].PID)
	rig.Must(t, rig.OpenHost(t, host.Config{Dir: dir, BootTimeout: -1}).Remove(rig.Context(t), "silent"))
	if !vmm.Exited() {
		t.Error("the VMM outlives its session")
	}
}
