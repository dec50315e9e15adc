//go:build linux

package firecracker

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// CgroupParent is the name of the cgroup, below [vmm.CgroupRoot], that has the cgroups of all jails.
const CgroupParent = "waxvm"

const (
	// The jails' user and group ids lie above those that distributions give to people and containers.
	firstID = 0x7000_0000
	idCount = 1 << 24
)

// overhead is what Firecracker needs beyond the guest's memory and CPUs: its buffers and the disks' cache.
var overhead = vmm.Overhead{Memory: 256 << 20, Threads: 16}

func checkCgroups() error {
	offered, err := os.ReadFile(filepath.Join(vmm.CgroupRoot, "cgroup.controllers"))
	if err != nil {
		return fmt.Errorf("%s is not cgroup v2; boot with systemd.unified_cgroup_hierarchy=1", vmm.CgroupRoot)
	}
	for _, name := range vmm.Controllers {
		if !slices.Contains(strings.Fields(string(offered)), name) {
			return fmt.Errorf("%s lacks the %s controller; enable it in the kernel, or for this container", vmm.CgroupRoot, name)
		}
	}
	if err := unix.Access(vmm.CgroupRoot, unix.W_OK); err != nil {
		return fmt.Errorf("can't write to %s (%w); a container must be privileged", vmm.CgroupRoot, err)
	}
	return nil
}

// newCgroup picks an id for a VM's user and group, and makes a cgroup with that id as its name. Making the cgroup
// claims the id among all the hosts on this machine.
func newCgroup(m vmm.Machine) (id int, path string, err error) {
	parent := filepath.Join(vmm.CgroupRoot, CgroupParent)
	if err := vmm.PrepareCgroup(parent); err != nil {
		return 0, "", err
	}
	for {
		id = firstID + rand.N(idCount)
		path = filepath.Join(parent, strconv.Itoa(id))
		err = os.Mkdir(path, 0o755)
		if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	if err != nil {
		return 0, "", err
	}
	return id, path, vmm.LimitCgroup(path, m, overhead)
}
