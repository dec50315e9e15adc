//go:build linux

package vmm

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// A Program is one of a VM's processes.
type Program struct {
	Args     []string   // the first is an absolute path
	Files    []*os.File // its descriptors from 3; at most six
	Mapped   int64      // see Record
	Overhead Overhead

	// Cgroup is an empty cgroup that the VMM will join. It becomes the VM's, and goes when that does.
	Cgroup string
	// Around, if set, must call start to start this program, and can prepare the thread that does.
	Around func(start func() error) error
}

// Each program starts as a shell that waits at a gate, so that none runs before it is on record.
// If this process dies first, the gate closes and they exit.
const (
	gateFD     = 9
	gateScript = `read -r _ <&9 && exec "$@" 9<&-`
)

// tetherScript outlives this process just long enough to clean up and kill its own process group.
// The kernel's parent-death signal won't do: it follows a thread, and a change of user clears it.
// A cgroup can be removed only once its processes have gone.
const tetherScript = `read -r _
tries=600
while [ -d "$2" ] && ! rmdir "$2" && [ $((tries -= 1)) -gt 0 ]; do kill -9 $(cat "$2/cgroup.procs"); sleep 0.1; done
rm -rf -- "$1"; kill -9 0`

// Launch runs a VMM and the programs that serve it. When any of them exits, the rest are killed.
func Launch(m Machine, info Info, vmm Program, others ...Program) (_ *VM, err error) {
	vm := &VM{dir: m.Dir, Record: Record{Format: recordFormat, Info: info, Boot: m.Boot, Started: time.Now(), Mapped: vmm.Mapped, Cgroup: vmm.Cgroup}}
	defer func() {
		vm.watch()
		if err != nil {
			vm.Kill()
			<-vm.Done()
		}
	}()
	gate, opener, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	defer opener.Close()

	for i, program := range append([]Program{vmm}, others...) {
		files := make([]*os.File, gateFD+1)
		files[1], files[2], files[gateFD] = m.Console, m.Console, gate
		copy(files[3:gateFD], program.Files)
		if i == 0 {
			files[0] = m.Lock
		}
		start := func() error { return vm.start(m, gateScript, program.Args, files) }
		if program.Around != nil {
			err = program.Around(start)
		} else {
			err = start()
		}
		if err != nil {
			return nil, err
		}
	}
	if m.Cgroup != "" && vm.Cgroup == "" {
		if err := vm.confine(m, vmm.Overhead); err != nil {
			return nil, fmt.Errorf("give the VM a cgroup: %w", err)
		}
	}
	if m.ThrowawayDir != "" {
		var slack *os.File
		if slack, vm.tether, err = os.Pipe(); err != nil {
			return nil, err
		}
		defer slack.Close()
		if err := vm.start(m, tetherScript, []string{m.ThrowawayDir, vm.Cgroup}, []*os.File{slack, nil, nil}); err != nil {
			return nil, err
		}
	}
	if err := vm.record(); err != nil {
		return nil, err
	}
	for range 1 + len(others) {
		if _, err := opener.WriteString("\n"); err != nil {
			return nil, err
		}
	}
	return vm, nil
}

// start adds a shell to the VM's processes, out of reach of the terminal's signals.
func (vm *VM) start(m Machine, script string, args []string, files []*os.File) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	for fd := range 3 {
		if files[fd] == nil {
			files[fd] = null
		}
	}
	sys := &syscall.SysProcAttr{Setsid: m.ThrowawayDir == "", Setpgid: m.ThrowawayDir != ""}
	if sys.Setpgid && len(vm.processes) > 0 {
		sys.Pgid = vm.processes[0].PID
	}
	child, err := os.StartProcess("/bin/sh", append([]string{"sh", "-c", script, "waxvm"}, args...),
		&os.ProcAttr{Dir: m.Dir, Env: []string{"PATH=" + os.Getenv("PATH")}, Files: files, Sys: sys})
	if err != nil {
		return fmt.Errorf("start %s: %w", args[0], err)
	}
	p, err := openProcess(child.Pid)
	if err != nil {
		_ = child.Kill()
		_, _ = child.Wait()
		return err
	}
	vm.processes = append(vm.processes, p)
	vm.Processes = append(vm.Processes, p.processID)
	return child.Release()
}

// record needs no fsync: it means nothing once the host has restarted.
func (vm *VM) record() (err error) {
	if vm.HostBoot, err = hostBoot(); err != nil {
		return err
	}
	if vm.Directory, err = directoryIDOf(vm.dir); err != nil {
		return err
	}
	text, err := json.Marshal(vm.Record)
	if err != nil {
		return err
	}
	path := filepath.Join(vm.dir, recordName)
	if err := os.WriteFile(path+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
