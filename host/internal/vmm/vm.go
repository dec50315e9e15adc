//go:build linux

package vmm

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
)

const (
	recordName   = "vm.json"
	recordFormat = 1
)

// Record is the contents of vm.json in a VM's directory. It has what another process needs to adopt the VM.
type Record struct {
	Format int `json:"format"`
	Info
	Boot      Boot          `json:"boot"`
	Started   time.Time     `json:"started"`
	CPUBefore time.Duration `json:"cpu_before,omitempty"` // what the VM used while it was blank, before Started
	Mapped    int64         `json:"mapped,omitempty"`     // how much saved memory the VMM maps from its file
	HostBoot  string        `json:"host_boot"`
	Directory directoryID   `json:"folder,omitzero"` // where the VM was started
	Processes []processID   `json:"processes"`       // the VMM first
	Cgroup    string        `json:"cgroup,omitempty"`
}

// A VM is a running VMM and the processes that serve it.
type VM struct {
	Record
	dirMu        sync.Mutex // is held while Assign moves the directory
	dir          string
	processes    []*process
	watchdogPipe *os.File // the write end of the watchdog's stdin, or nil; see watchdogScript
	released     atomic.Bool
	done         chan struct{}
}

// Adopt returns the VM that an earlier process left running in dir. If no VM is running there,
// or if dir is only a copy of a VM's directory, Adopt removes dir and returns nil.
func Adopt(dir string) (*VM, error) {
	vm := &VM{dir: dir}
	text, err := os.ReadFile(filepath.Join(dir, recordName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	boot, err := HostBoot()
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &vm.Record)
	if vm.HostBoot == boot && vm.Format > recordFormat {
		return nil, errkind.NewerFormat.Errorf(
			"a newer waxvm started the VM in %s (format %d); upgrade, or put the session to sleep with the newer waxvm", dir, vm.Format)
	}
	// A record that doesn't parse was truncated by a crash of the host, and that crash ended the VM too.
	if err != nil || vm.HostBoot != boot {
		return nil, os.RemoveAll(dir)
	}
	for _, id := range vm.Processes {
		switch p, err := openProcess(id.PID); {
		case IsShortage(err):
			vm.closeFiles()
			return nil, err
		case err != nil: // the process is gone
		case p.processID == id:
			vm.processes = append(vm.processes, p)
		default:
			p.fd.Close() // another process has the pid now
		}
	}
	if copied, err := vm.isCopy(); err != nil {
		vm.closeFiles()
		return nil, err
	} else if copied {
		vm.closeFiles()
		return nil, os.RemoveAll(dir)
	}
	allRunning := len(vm.processes) > 0 && len(vm.processes) == len(vm.Processes) && !slices.ContainsFunc(vm.processes, (*process).exited)
	_, err = os.Lstat(filepath.Join(dir, SocketName))
	vm.watch()
	if !allRunning || errors.Is(err, fs.ErrNotExist) {
		vm.Kill()
		<-vm.Done()
		return nil, nil
	}
	return vm, nil
}

// BootIn returns the boot of the VM that is recorded in dir, or the zero Boot if there is no record.
func BootIn(dir string) Boot {
	var record Record
	text, _ := os.ReadFile(filepath.Join(dir, recordName))
	_ = json.Unmarshal(text, &record)
	return record.Boot
}

// watch kills the whole VM when any of its processes exits, and then removes the VM's cgroup and directory.
func (vm *VM) watch() {
	vm.done = make(chan struct{})
	var waiting sync.WaitGroup
	for _, p := range vm.processes {
		waiting.Go(func() {
			if p.wait() == nil {
				vm.Kill()
			}
		})
	}
	go func() {
		defer close(vm.done)
		waiting.Wait()
		if !vm.released.Load() {
			vm.closeFiles()
			vm.removeCgroup()
			_ = os.RemoveAll(vm.Path(".")) // if this fails, the next Adopt removes it
		}
	}()
}

// Path returns the path of a file in the VM's directory.
func (vm *VM) Path(name string) string {
	vm.dirMu.Lock()
	defer vm.dirMu.Unlock()
	return filepath.Join(vm.dir, name)
}

// PID returns the VMM's process ID.
func (vm *VM) PID() int { return vm.Processes[0].PID }

// CPUTime returns the CPU time that the VM's processes have used since Started, including those that have exited.
func (vm *VM) CPUTime() (total time.Duration) {
	for _, p := range vm.processes {
		total += p.cpuTime()
	}
	return total - vm.CPUBefore
}

// Done is closed once every process has exited and the VM's directory is gone, or after Release.
func (vm *VM) Done() <-chan struct{} { return vm.done }

// Kill sends SIGKILL to all of the VM's processes, which the guest sees as a power cut. It does not wait.
func (vm *VM) Kill() {
	for _, p := range vm.processes {
		p.kill()
	}
}

// Release stops watching the VM and leaves it running, for a later process to adopt. The VM must have no watchdog.
func (vm *VM) Release() {
	vm.released.Store(true)
	vm.closeFiles()
	<-vm.done
}

func (vm *VM) closeFiles() {
	for _, p := range vm.processes {
		p.fd.Close()
	}
	vm.watchdogPipe.Close()
}
