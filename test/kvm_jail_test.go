//go:build linux && kvm

package test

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
)

// A jail is what the kernel says of a jailed VMM.
type jail struct {
	proc   string // its directory in /proc
	uid    string
	cgroup string
}

func jailOf(t *testing.T, pid int) jail {
	t.Helper()
	j := jail{proc: fmt.Sprint("/proc/", pid)}
	status := readText(t, j.proc+"/status")
	j.uid = regexp.MustCompile(`Uid:\t(\d+)`).FindStringSubmatch(status)[1]
	j.cgroup = "/sys/fs/cgroup" + strings.TrimPrefix(readText(t, j.proc+"/cgroup"), "0::")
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
	must(t, unix.Stat(path, &info))
	return fmt.Sprintf("%d:%d %o", info.Uid, info.Gid, info.Mode&0o7777)
}

// The state is on a file system of its own that forbids programs and devices.
// One shared file is private, and another is writable by all.
func TestJailHoldsEachVM(t *testing.T) {
	mounted := t.TempDir()
	must(t, unix.Mount("state", mounted, "tmpfs", unix.MS_NODEV|unix.MS_NOEXEC, ""))
	t.Cleanup(func() { must(t, unix.Unmount(mounted, 0)) })
	assets, kernel := spoiledAssets(t, "vmlinux")
	boot := filepath.Join(assets, "boot.img")
	must(t, errors.Join(os.Remove(boot), exec.Command("cp", binDir+"/assets/vmlinux", binDir+"/assets/boot.img", assets).Run(),
		os.Chmod(kernel, 0o600), os.Chmod(boot, 0o666)))
	h := lastingHost(t, host.Config{Dir: mounted, Throwaway: true, Assets: assets, Jail: "required"})

	uids := map[string]bool{}
	for _, name := range []string{"one", "two"} {
		s := createNamed(t, h, name, host.Spec{CPUs: 1, Memory: 128 << 20, Disk: 1 << 30})
		expect(t, s, "echo ok | tee /note", "ok\n")
		j := jailOf(t, vmOf(t, s).PID)
		uids[j.uid] = true

		entries, err := os.ReadDir(j.proc + "/root")
		must(t, err)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		if want := []string{"dev", "disk0", "disk1", "disk2", "firecracker", "firecracker.pid", "run", "vmlinux"}; !slices.Equal(names, want) {
			t.Errorf("the jail holds %q, want %q", names, want)
		}
		for _, shared := range []string{"vmlinux", "disk1", "disk2"} {
			if err := unix.Access(j.proc+"/root/"+shared, unix.W_OK); !errors.Is(err, unix.EROFS) {
				t.Errorf("writing to the jail's %s would give %v, want EROFS even for root", shared, err)
			}
		}
		for file, want := range map[string]string{"cpu.max": "200000 100000", "pids.max": "17", "memory.max": fmt.Sprint(1540 << 20), "memory.swap.max": "0"} {
			if got := readText(t, filepath.Join(j.cgroup, file)); got != want {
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
	if mounts := readText(t, "/proc/self/mounts"); strings.Contains(mounts, mounted+"/") {
		t.Errorf("the host sees a jail's mounts:\n%s", mounts)
	}
}

func TestJailGoesWithItsVM(t *testing.T) {
	process := startHostProcess(t)
	s := createNamed(t, process.connect(), "held", host.Spec{Memory: 128 << 20})
	for how, end := range map[string]func(vmm heldProcess){
		"sleep":        func(heldProcess) { must(t, s.Sleep(testContext(t))) },
		"a killed VMM": func(vmm heldProcess) { vmm.kill() },
		"a VMM killed with no host": func(vmm heldProcess) {
			process.kill()
			vmm.kill()
			process.start()
		},
	} {
		t.Log(how)
		expect(t, s, "echo >>/boots; sync", "")
		vmm := holdVMM(t, s)
		j := jailOf(t, vmm.pid)
		end(vmm)
		awaitAsleep(t, s)
		j.wantGone(t, sessionPath(process.dir, "held", "vm"))
	}
	expect(t, s, "wc -l </boots", "3\n")
}

func TestJailGoesOnceItsCgroupIsFree(t *testing.T) {
	process := startHostProcess(t)
	s := createNamed(t, process.connect(), "held", host.Spec{Memory: 128 << 20})
	expect(t, s, "echo ok", "ok\n")
	vmm := holdVMM(t, s)
	j := jailOf(t, vmm.pid)
	straggler := exec.Command("sleep", "2") // in place of a thread of KVM's that outlasts the VMM
	must(t, straggler.Start())
	must(t, os.WriteFile(j.cgroup+"/cgroup.procs", fmt.Append(nil, straggler.Process.Pid), 0))
	vmm.kill()
	must(t, straggler.Wait())
	awaitAsleep(t, s)
	j.wantGone(t, sessionPath(process.dir, "held", "vm"))
}

func TestJailGoesWithAKilledCaller(t *testing.T) {
	c := newCLI(t, "WAXVM_JAIL=required")
	start := func() (caller *cliProcess, tether heldProcess, _ jail) {
		caller = c.start(c.command("run", "--memory", "128M", "--", "sh", "-c", "echo ready; exec sleep 1000"))
		caller.awaitLine("ready")
		dirs, _ := filepath.Glob(c.home + "/.local/state/waxvm/throwaway/*/sessions/*/vm")
		if len(dirs) != 1 {
			t.Fatalf("the VMs are %q, want one", dirs)
		}
		record := vmRecordIn(t, dirs[0])
		return caller, holdProcess(t, record.Processes[1].PID), jailOf(t, record.Processes[0].PID)
	}

	caller, tether, j := start()
	must(t, caller.Process.Kill())
	caller.wait()
	pollUntil(t, "the tether has done its work", tether.exited)
	c.expectNothingLeft()
	j.wantGone(t, j.proc+"/root/")

	// A service manager kills the tether too, but misses the VMM in its own cgroup. The next host finds that.
	caller, tether, j = start()
	must(t, caller.Process.Signal(unix.SIGSTOP))
	pollUntil(t, "the caller stops", func() bool {
		return strings.Contains(readText(t, fmt.Sprintf("/proc/%d/status", caller.Process.Pid)), "(stopped)")
	})
	tether.kill()
	must(t, caller.Process.Kill())
	caller.wait()
	must(t, lastingHost(t, host.Config{Dir: c.home + "/.local/state/waxvm", Throwaway: true}).Close())
	c.expectNothingLeft()
	j.wantGone(t, j.proc+"/root/")
}

func TestJailThatIsRequiredButMissing(t *testing.T) {
	alone := filepath.Join(t.TempDir(), "firecracker")
	must(t, exec.Command("cp", os.Getenv("WAXVM_FIRECRACKER"), alone).Run())
	err := failToBoot(t, host.Config{Assets: assetsDir, Firecracker: alone, Jail: "required"}, host.Spec{})
	wantWords(t, err, "WAXVM_JAIL is required", "jailer is missing")
}

// This needs root as the jail does, for a cgroup to hand to the host.
func TestJaillessVMsGetCgroups(t *testing.T) {
	const parent = "/sys/fs/cgroup/waxvm-test"
	t.Cleanup(func() { must(t, os.Remove(parent)) }) // which fails if a VM's is left
	for vmm, threads := range map[string]string{"firecracker": "17", "qemu": "129"} {
		s := createNamed(t, lastingHost(t, host.Config{VMM: vmm, Jail: "off", Cgroup: parent}), "held", host.Spec{Memory: leastMemory})
		expect(t, s, "echo ok", "ok\n")
		cgroup := "/sys/fs/cgroup" + strings.TrimPrefix(readText(t, fmt.Sprintf("/proc/%d/cgroup", vmOf(t, s).PID)), "0::")
		limits := []string{readText(t, cgroup+"/cpu.max"), readText(t, cgroup+"/pids.max"), readText(t, cgroup+"/memory.max"), readText(t, cgroup+"/memory.swap.max")}
		if filepath.Dir(cgroup) != parent || limits[0] != "200000 100000" || limits[1] != threads || limits[2] == "max" || limits[3] != "0" {
			t.Errorf("%s is in %s, with the limits %q", vmm, cgroup, limits)
		}
	}
}
