//go:build linux

package doctor

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

func TestCheckMachine(t *testing.T) {
	const (
		release  = "proc/sys/kernel/osrelease"
		multihit = "sys/devices/system/cpu/vulnerabilities/itlb_multihit"
		heading  = "Filename\tType\tSize\tUsed\tPriority"
	)
	for _, c := range []struct {
		files map[string]string
		want  string
	}{
		{nil, "{swap ok off} {smt ok off}"},
		{map[string]string{"proc/swaps": heading}, "{swap ok"},
		{map[string]string{"proc/swaps": heading + "\n/swapfile file 1024 0 -2"}, "{swap warning"},
		{map[string]string{"sys/devices/system/cpu/smt/active": "0"}, "{smt ok"},
		{map[string]string{"sys/devices/system/cpu/smt/active": "1"}, "{smt warning"},
		{map[string]string{release: "6.12.9"}, "{linux ok 6.12.9}"},
		{map[string]string{release: "6.1.0-37", multihit: "KVM: Mitigation: Split huge pages"}, "{linux warning Linux 6.1.0-37 is slow to create VMs; run mount"},
		{map[string]string{release: "6.1.0-37", multihit: "Not affected"}, "VMs; load the module kvm with nx_huge_pages=never"},
		{map[string]string{release: "6.1.0-37", "sys/module/kvm/parameters/nx_huge_pages": "never"}, "{linux ok"},
		{map[string]string{release: "6.1.0-37", "proc/self/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0"}, "{linux ok"},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		d := Diagnosis{OK: true, Info: vmm.Info{Accel: vmm.KVM}}
		d.checkMachine(machineFiles{root}, "amd64")
		if got := fmt.Sprint(d.Checks); !strings.Contains(got, c.want) || !d.OK {
			t.Errorf("for %q\ngot %s, want %s", c.files, got, c.want)
		}
	}
}

func TestDescribeMachine(t *testing.T) {
	got := machineFiles{fstest.MapFS{
		"etc/os-release":            {Data: []byte("NAME=\"Ubuntu\"\nPRETTY_NAME=\"Ubuntu 24.04.1 LTS\"\n")},
		"proc/sys/kernel/osrelease": {Data: []byte("6.8.0-51-generic\n")},
		"proc/cpuinfo":              {Data: []byte("model\t\t: 1\nmodel name\t: AMD EPYC 7763\nflags\t\t: svm hypervisor\n\nmodel name\t: other\n")},
		"proc/meminfo":              {Data: []byte("MemTotal:       16373464 kB\nMemFree: 1 kB\n")},
	}}.describe()
	if want := (Machine{"Ubuntu 24.04.1 LTS", "6.8.0-51-generic", "AMD EPYC 7763", runtime.NumCPU(), "16373464 kB", true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
