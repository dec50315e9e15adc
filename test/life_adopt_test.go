//go:build linux

package test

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
)

func TestOpenAdoptsARunningVM(t *testing.T) {
	t.Parallel()
	ctx, dir := testContext(t), lastingDir(t)
	first := lastingHost(t, host.Config{Dir: dir})
	s := createNamed(t, first, "kept", host.Spec{})
	call := withID(t, s, "mkfifo /root/go; echo before; cat /root/go")
	wantNext(t, startReading(t, call), "before\n")
	vm := vmOf(t, s)
	must(t, first.Close())
	_, err := s.Info(ctx)
	if ended := call.Wait(); !errors.Is(ended, host.ErrClosed) || !errors.Is(err, host.ErrClosed) {
		t.Errorf("after Close, the call gave %v and Info %v, want ErrClosed", ended, err)
	}

	second := lastingHost(t, host.Config{Dir: dir, OrphanTimeout: time.Second})
	s = sessionNamed(t, second, "kept")
	if now := vmOf(t, s); now != vm {
		t.Errorf("the VM is %v, want still %v", now, vm)
	}
	output(t, script(t, s, "echo after >/root/go"))
	if got := output(t, s.Attach(ctx, call.ID)); got != "before\nafter\n" {
		t.Errorf("the call printed %q, want before and after", got)
	}

	// With no host, it goes to sleep by itself, and in order.
	output(t, script(t, s, "seq 1 1000 >/root/f"))
	must(t, second.Close())
	pollUntil(t, "the orphan sleeps", func() bool { return len(processesIn(dir)) == 0 })
	wantCleanDisk(t, sessionPath(dir, "kept", "disk.img"))
	s = sessionNamed(t, lastingHost(t, host.Config{Dir: dir}), "kept")
	expect(t, s, "cksum </root/f", seqChecksum)
}

func TestOneVMMPerDisk(t *testing.T) {
	t.Parallel()
	ctx, process := testContext(t), startHostProcess(t)
	createNamed(t, process.connect(), "one", host.Spec{})
	if _, err := host.Open(host.Config{Dir: process.dir, Assets: assetsDir}); !errors.Is(err, host.ErrLocked) {
		t.Errorf("opening another process's directory gave %v, want ErrLocked", err)
	}

	clients := []*host.Session{sessionNamed(t, process.connect(), "one"), sessionNamed(t, process.connect(), "one")}
	const uses = 8
	boots := make(chan string)
	for i := range uses {
		go func() {
			boot, err := clients[i%2].Command(ctx, "cat", "/proc/sys/kernel/random/boot_id").Output()
			boots <- fmt.Sprintf("%s%v", boot, err)
		}()
	}
	seen := map[string]int{}
	for range uses {
		seen[<-boots]++
	}
	if want := output(t, script(t, clients[0], "cat /proc/sys/kernel/random/boot_id")) + "<nil>"; seen[want] != uses {
		t.Errorf("concurrent uses saw %v, want one boot", seen)
	}

	// Even a host that can't find the VM is kept off its disk.
	vmm, vmDir, hidden := holdVMM(t, clients[0]), sessionPath(process.dir, "one", "vm"), filepath.Join(process.dir, "hidden")
	process.kill()
	must(t, os.Rename(vmDir, hidden))
	process.start()
	if err := clients[0].Wake(ctx); !errors.Is(err, host.ErrLocked) {
		t.Errorf("a second boot from the disk gave %v, want ErrLocked", err)
	}
	process.kill()
	must(t, os.Rename(hidden, vmDir))

	process.start()
	if pid := vmOf(t, clients[0]).PID; pid != vmm.pid {
		t.Errorf("the VMM is %d, want still %d", pid, vmm.pid)
	}
	must(t, process.connect().Remove(ctx, "one"))
	if !vmm.exited() {
		t.Error("the VMM outlives its session")
	}
}

// A VMM that inherited another's lock would keep that one from starting again.
func TestSessionsStartSideBySide(t *testing.T) {
	ctx, woken := testContext(t), make(chan error)
	sessions := make([]*host.Session, unlessShort(8, 2))
	for i := range sessions {
		sessions[i] = newSession(t, theHost, host.Spec{Memory: 128 << 20})
	}
	for _, s := range sessions {
		go func() { woken <- s.Wake(ctx) }()
	}
	var err error
	for range sessions {
		err = errors.Join(err, <-woken)
	}
	must(t, err)
	checkSleep(t, sessions[0])
	expect(t, sessions[0], "echo ok", "ok\n")
	for _, s := range sessions {
		vmOf(t, s)
	}
}

// Under QEMU, the last of a VM's processes is waxvm-vsock.
func TestVMEndsWithAnyOfItsProcesses(t *testing.T) {
	t.Parallel()
	dir := lastingDir(t)
	s := createNamed(t, lastingHost(t, host.Config{Dir: dir}), "whole", host.Spec{})
	call := script(t, s, "echo ready; sleep 600")
	wantNext(t, startReading(t, call), "ready\n")
	record := vmRecordIn(t, sessionPath(dir, "whole", "vm"))
	holdProcess(t, record.Processes[len(record.Processes)-1].PID).kill()
	wantEnding(t, call, call.Wait(), ending{host.Interrupted, -1, 0})
	wantNoProcessIn(t, dir)
	expect(t, s, "echo ok", "ok\n")
}

// startBystander starts a process, and returns a true record of it. Its end tells who killed it.
func startBystander(t *testing.T) (_ vmRecord, end func() syscall.Signal) {
	cmd := exec.Command("sleep", "600")
	must(t, cmd.Start())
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
	must(t, err)
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(t, err)
	const startedField = 21
	return vmRecord{1, strings.TrimSpace(string(boot)), []recordedProcess{{cmd.Process.Pid, strings.Fields(string(stat))[startedField]}}}, end
}

func plantRecord(t *testing.T, dir, name string, record vmRecord) {
	t.Helper()
	var directory syscall.Stat_t
	must(t, errors.Join(os.Mkdir(sessionPath(dir, name, "vm"), 0o700), syscall.Stat(sessionPath(dir, name, "vm"), &directory)))
	text, err := json.Marshal(struct {
		vmRecord
		Directory map[string]uint64 `json:"folder"`
	}{record, map[string]uint64{"device": directory.Dev, "inode": directory.Ino}})
	must(t, errors.Join(err, os.WriteFile(sessionPath(dir, name, "vm/vm.json"), text, 0o600)))
	must(t, os.WriteFile(sessionPath(dir, name, "vm/vsock.sock"), nil, 0o600))
}

func TestOpenAdoptsNoStranger(t *testing.T) {
	dir := lastingDir(t)
	for name, c := range map[string]struct {
		alter func(*vmRecord)
		state host.State
	}{
		"another boot":  {func(r *vmRecord) { r.HostBoot = "00000000-0000-0000-0000-000000000000" }, host.Asleep},
		"a reused pid":  {func(r *vmRecord) { r.Processes[0].Started = "1" }, host.Asleep},
		"a true record": {func(*vmRecord) {}, host.Awake}, // so the others differ from ours in nothing else
	} {
		t.Run(name, func(t *testing.T) {
			h := lastingHost(t, host.Config{Dir: dir})
			createNamed(t, h, "stale", host.Spec{})
			must(t, h.Close())
			record, end := startBystander(t)
			c.alter(&record)
			plantRecord(t, dir, "stale", record)

			h = lastingHost(t, host.Config{Dir: dir})
			if state := infoOf(t, sessionNamed(t, h, "stale")).State; state != c.state {
				t.Errorf("the session is %s, want %s", state, c.state)
			}
			if c.state == host.Asleep {
				must(t, h.Remove(testContext(t), "stale"))
			} else {
				must(t, h.Close())
				must(t, os.RemoveAll(sessionPath(dir, "stale", "")))
			}
			if signal := end(); signal != syscall.SIGTERM {
				t.Errorf("the bystander was %v", signal)
			}
		})
	}
}

func TestVMOfANewerWaxvmIsLeftAlone(t *testing.T) {
	ctx, dir := testContext(t), lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir})
	s := createNamed(t, h, "newer", host.Spec{})
	record, end := startBystander(t)
	record.Format = 99
	plantRecord(t, dir, "newer", record)
	defer os.RemoveAll(sessionPath(dir, "newer", "vm"))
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
	dir := lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir})
	createNamed(t, h, "silent", host.Spec{})
	must(t, h.Close())
	record, end := startBystander(t)
	defer end()
	plantRecord(t, dir, "silent", record)
	vmm := holdProcess(t, record.Processes[0].PID)
	must(t, lastingHost(t, host.Config{Dir: dir, BootTimeout: -1}).Remove(testContext(t), "silent"))
	if !vmm.exited() {
		t.Error("the VMM outlives its session")
	}
}

// An update needs the turn that the adoption does.
func TestUpdateRightAfterOpen(t *testing.T) {
	t.Parallel()
	config := host.Config{Dir: lastingDir(t)}
	h := lastingHost(t, config)
	must(t, createNamed(t, h, "box", host.Spec{Memory: leastMemory}).Wake(testContext(t)))
	for range 20 {
		must(t, h.Close())
		h = lastingHost(t, config)
		updateSpec(t, sessionNamed(t, h, "box"), func(spec *host.Spec) { spec.Labels["n"] += "." })
	}
	expect(t, sessionNamed(t, h, "box"), "echo well", "well\n")
}
