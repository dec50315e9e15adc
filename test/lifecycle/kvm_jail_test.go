//go:build linux && kvm

package lifecycle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A jail describes a jailed VMM, as the kernel sees it.
type jail struct {
	proc   string // its directory in /proc
	uid    string
	cgroup string
}

func jailOf(t *testing.T, pid int) jail {
	t.Helper()
	j := jail{proc: fmt.Sprint("/proc/", pid)}
	status := rig.ReadText(t, j.proc+"/status")
	j.uid = regexp.MustCompile(`Uid:\t(\d+)`).FindStringSubmatch(status)[1]
	j.cgroup = "/sys/fs/cgroup" + strings.TrimPrefix(rig.ReadText(t, j.proc+"/cgroup"), "0::")
	ids := strings.Repeat("\t"+j.uid, 4)
	for _, want := range []string{"Uid:" + ids, "Gid:" + ids, "Groups:\t \n", "CapPrm:\t0000000000000000"} {
		if !strings.Contains(status, want) {
			t.Errorf("the VMM's status lacks %q:\n%s", want, status)
		}
	}
	if j.uid == "0" || j.cgroup != "/sys/fs/cgroup/waxvm/"+j.uid {
		t.Fatalf("the VMM is not jailed: %+v", j)
	}
	return j
}

func (j jail) wantGone(t *testing.T, dir string) {
	t.Helper()
	if _, err := os.Stat(dir); err == nil {
		t.Errorf("%s is left", dir)
	}
	if _, err := os.Stat(j.cgroup); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left", j.cgroup)
	}
}

func ownerAndMode(t *testing.T, path string) string {
	t.Helper()
	var info unix.Stat_t
	rig.Must(t, unix.Stat(path, &info))
	return fmt.Sprintf("%d:%d %o", info.Uid, info.Gid, info.Mode&0o7777)
}

// The state is on a file system of its own that forbids programs and devices.
// One shared file is private, and another is writable by all.
func TestJailHoldsEachVM(t *testing.T) {
	mounted := t.TempDir()
	rig.Must(t, unix.Mount("state", mounted, "tmpfs", unix.MS_NODEV|unix.MS_NOEXEC, ""))
	t.Cleanup(func() { rig.Must(t, unix.Unmount(mounted, 0)) })
	assets, kernel := rig.AssetsWithout(t, "vmlinux")
	boot := filepath.Join(assets, "boot.img")
	rig.Must(t, errors.Join(os.Remove(boot), exec.Command("cp", rig.BinDir+"/assets/vmlinux", rig.BinDir+"/assets/boot.img", assets).Run(),
		os.Chmod(kernel, 0o600), os.Chmod(boot, 0o666)))
	h := rig.OpenHost(t, host.Config{Dir: mounted, Throwaway: true, Assets: assets, Jail: "required"})

	uids := map[string]bool{}
	for _, name := range []string{"one", "two"} {
		s := rig.Create(t, h, name, host.Spec{CPUs: 1, Memory: rig.MinMemory, Disk: 1 << 30})
		rig.WantOutput(t, s, "echo ok | tee /note", "ok\n")
		j := jailOf(t, rig.VM(t, s).PID)
		uids[j.uid] = true

		entries, err := os.ReadDir(j.proc + "/root")
		rig.Must(t, err)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		// The files devices and ram are the blank VM from which both sessions start.
		if want := []string{"dev", "devices", "disk0", "disk1", "disk2", "firecracker", "firecracker.pid", "ram", "run", "vmlinux"}; !slices.Equal(names, want) {
			t.Errorf("the jail holds %q, want %q", names, want)
		}
		for _, shared := range []string{"vmlinux", "disk1", "disk2", "devices", "ram"} {
			if err := unix.Access(j.proc+"/root/"+shared, unix.W_OK); !errors.Is(err, unix.EROFS) {
				t.Errorf("writing to the jail's %s would give %v, want EROFS even for root", shared, err)
			}
		}
		for file, want := range map[string]string{"cpu.max": "200000 100000", "pids.max": "17", "memory.max": fmt.Sprint(1540 << 20), "memory.swap.max": "0"} {
			if got := rig.ReadText(t, filepath.Join(j.cgroup, file)); got != want {
				t.Errorf("%s is %s, want %s", file, got, want)
			}
		}
		for path, want := range map[string]string{kernel: "0:0 600", boot: "0:0 666", j.proc + "/root/disk0": "0:0 600", j.proc + "/root/disk2": "0:0 444"} {
			if got := ownerAndMode(t, path); got != want {
				t.Errorf("%s is %s, want %s", path, got, want)
			}
		}
	}
	if len(uids) != 2 {
		t.Errorf("two VMs have the users %v", uids)
	}
	if mounts := rig.ReadText(t, "/proc/self/mounts"); strings.Contains(mounts, mounted+"/") {
		t.Errorf("the host sees a jail's mounts:\n%s", mounts)
	}
}

// A restore's VM reads the session's own disk, which is private and may be far too large to copy.
func TestJailReadsADiskInPlaceForARestore(t *testing.T) {
	dir := rig.StateDir(t)
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir, Jail: "required"}), "box", host.Spec{Memory: rig.MinMemory, Disk: 256 << 30})
	rig.Must(t, s.Snapshot(rig.Context(t), "empty", host.SnapshotOptions{}))
	const script = "touch /file"
	rig.Output(t, rig.ScriptWithID(t, s, script))
	rig.Sleep(t, s)
	old, err := os.Open(rig.SessionPath(dir, "box", "disk.img"))
	rig.Must(t, err)
	defer old.Close()
	rig.Must(t, s.Restore(rig.Context(t), "empty"))
	for _, path := range []string{old.Name(), fmt.Sprint("/proc/self/fd/", old.Fd())} {
		if got := ownerAndMode(t, path); got != "0:0 600" {
			t.Errorf("%s is %s", path, got)
		}
	}
	wantReplay(t, rig.ScriptWithID(t, s, script), "", true)
	rig.WantOutput(t, s, "test ! -e /file", "")
}

func TestJailGoesWithItsVM(t *testing.T) {
	process := startHostProcess(t)
	s := rig.Create(t, process.connect(), "held", host.Spec{Memory: rig.MinMemory})
	for how, end := range map[string]func(vmm rig.Process){
		"sleep":        func(rig.Process) { rig.Must(t, s.Sleep(rig.Context(t))) },
		"a killed VMM": func(vmm rig.Process) { vmm.Kill() },
		"a VMM killed with no host": func(vmm rig.Process) {
			process.kill()
			vmm.Kill()
			process.start()
		},
	} {
		t.Log(how)
		rig.WantOutput(t, s, "echo >>/boots; sync", "")
		vmm := rig.VMMProcess(t, s)
		j := jailOf(t, vmm.PID)
		end(vmm)
		rig.AwaitAsleep(t, s)
		j.wantGone(t, rig.SessionPath(process.dir, "held", "vm"))
	}
	rig.WantOutput(t, s, "wc -l </boots", "3\n")
}

func TestJailGoesOnceItsCgroupIsFree(t *testing.T) {
	process := startHostProcess(t)
	s := rig.Create(t, process.connect(), "held", host.Spec{Memory: rig.MinMemory})
	rig.WantOutput(t, s, "echo ok", "ok\n")
	vmm := rig.VMMProcess(t, s)
	j := jailOf(t, vmm.PID)
	straggler := exec.Command("sleep", "2") // stands in for a KVM thread that outlasts the VMM
	rig.Must(t, straggler.Start())
	rig.Must(t, os.WriteFile(j.cgroup+"/cgroup.procs", fmt.Append(nil, straggler.Process.Pid), 0))
	vmm.Kill()
	rig.Must(t, straggler.Wait())
	rig.AwaitAsleep(t, s)
	j.wantGone(t, rig.SessionPath(process.dir, "held", "vm"))
}

func TestJailGoesWithAKilledCaller(t *testing.T) {
	c := rig.NewSeededCLI(t, "WAXVM_JAIL=required")
	start := func() (caller *rig.CLIProcess, watchdog rig.Process, _ jail) {
		caller = c.Start(c.Command("run", "--memory", "128M", "--", "sh", "-c", "echo ready; exec sleep 1000"))
		caller.AwaitLine("ready")
		dirs, _ := filepath.Glob(c.Home + "/.local/state/waxvm/throwaway/*/sessions/*/vm")
		if len(dirs) != 1 {
			t.Fatalf("the VMs are %q, want one", dirs)
		}
		record := rig.ReadVMRecord(t, dirs[0])
		return caller, rig.OpenProcess(t, record.Processes[1].PID), jailOf(t, record.Processes[0].PID)
	}

	caller, watchdog, j := start()
	rig.Must(t, caller.Process.Kill())
	caller.Finish()
	rig.PollUntil(t, "the watchdog has done its work", watchdog.Exited)
	c.WantNothingLeft()
	j.wantGone(t, j.proc+"/root/")

	// A service manager kills the watchdog too, but not the VMM, which is in another cgroup. The next host must clean up.
	caller, watchdog, j = start()
	rig.Must(t, caller.Process.Signal(unix.SIGSTOP))
	rig.PollUntil(t, "the caller stops", func() bool {
		return strings.Contains(rig.ReadText(t, fmt.Sprintf("/proc/%d/status", caller.Process.Pid)), "(stopped)")
	})
	watchdog.Kill()
	rig.Must(t, caller.Process.Kill())
	caller.Finish()
	rig.Must(t, rig.OpenHost(t, host.Config{Dir: c.Home + "/.local/state/waxvm", Throwaway: true}).Close())
	c.WantNothingLeft()
	j.wantGone(t, j.proc+"/root/")
}

func TestJailThatIsRequiredButMissing(t *testing.T) {
	alone := filepath.Join(t.TempDir(), "firecracker")
	rig.Must(t, exec.Command("cp", os.Getenv("WAXVM_FIRECRACKER"), alone).Run())
	err := failToBoot(t, host.Config{Assets: rig.AssetsDir, Firecracker: alone, Jail: "required"}, host.Spec{})
	rig.WantWords(t, err, "WAXVM_JAIL is required", "jailer is missing")
}

// This test needs root, as the jail's tests do, to make a cgroup for the host.
func TestJaillessVMsGetCgroups(t *testing.T) {
	const parent = "/sys/fs/cgroup/waxvm-test"
	t.Cleanup(func() { rig.Must(t, os.Remove(parent)) }) // this fails if a VM's cgroup is left
	for vmm, threads := range map[string]string{"firecracker": "17", "qemu": "129"} {
		s := rig.Create(t, rig.OpenHost(t, host.Config{VMM: vmm, Jail: "off", Cgroup: parent}), "held", host.Spec{Memory: rig.MinMemory})
		rig.WantOutput(t, s, "echo ok", "ok\n")
		cgroup := "/sys/fs/cgroup" + strings.TrimPrefix(rig.ReadText(t, fmt.Sprintf("/proc/%d/cgroup", rig.VM(t, s).PID)), "0::")
		limits := []string{rig.ReadText(t, cgroup+"/cpu.max"), rig.ReadText(t, cgroup+"/pids.max"), rig.ReadText(t, cgroup+"/memory.max"), rig.ReadText(t, cgroup+"/memory.swap.max")}
		if filepath.Dir(cgroup) != parent || limits[0] != "200000 100000" || limits[1] != threads || limits[2] == "max" || limits[3] != "0" {
			t.Errorf("%s is in %s, with the limits %q", vmm, cgroup, limits)
		}
	}
}
