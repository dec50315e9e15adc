//go:build linux

package vmm

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"
)

// A Program is one of a VM's processes.
type Program struct {
	Args     []string   // the first is an absolute path
	Files    []*os.File // become its descriptors 3 and up; at most six
	Mapped   int64      // see Record.Mapped
	Overhead Overhead

	// Cgroup, if set, is an empty cgroup that the VMM will join by itself. It is removed when the VM exits.
	Cgroup string
	// Around, if set, wraps the start of this program, for example to prepare the calling thread. It must call start.
	Around func(start func() error) error
}

// Each program starts as a shell that waits for a line on a pipe, called the gate. Launch writes those lines
// after the VM's record, so no program runs before it is recorded. If this process dies first, the pipe
// closes and the shells exit.
const (
	gateFD     = 9
	gateScript = `read -r _ <&9 && exec "$@" 9<&-`
)

// watchdogScript is the watchdog process of a throwaway VM. It waits for the end of its stdin, which comes when
// this process dies. It then removes the cgroup $2 and the directory $1, and kills its own process group,
// which includes the VM. A cgroup can be removed only once it is empty, so the script kills the processes in it.
//
// The kernel's parent-death signal can't do this job: it is tied to one thread, and a change of user clears it.
const watchdogScript = `read -r _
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
	gate, gateWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	defer gateWriter.Close()
	if m.Blank {
		if m.Lock, err = Listen(vm.Path(lockSocketName)); err != nil {
			return nil, err
		}
		defer m.Lock.Close()
	}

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
		if err := vm.moveToNewCgroup(m, vmm.Overhead); err != nil {
			return nil, fmt.Errorf("give the VM a cgroup: %w", err)
		}
	}
	if m.ThrowawayDir != "" {
		var stdin *os.File
		if stdin, vm.watchdogPipe, err = os.Pipe(); err != nil {
			return nil, err
		}
		defer stdin.Close()
		if err := vm.start(m, watchdogScript, []string{m.ThrowawayDir, vm.Cgroup}, []*os.File{stdin, nil, nil}); err != nil {
			return nil, err
		}
	}
	if err := vm.writeRecord(); err != nil {
		return nil, err
	}
	for range 1 + len(others) {
		if _, err := gateWriter.WriteString("\n"); err != nil {
			return nil, err
		}
	}
	return vm, nil
}

// start runs a shell script as one of the VM's processes. The shell is outside this process's group,
// so the terminal's signals don't reach it.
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

// writeRecord stores the VM's Record. It needs no fsync, since a record means nothing once the host has restarted.
func (vm *VM) writeRecord() (err error) {
	if vm.HostBoot, err = HostBoot(); err != nil {
		return err
	}
	if vm.Directory, err = directoryIDOf(vm.Path(".")); err != nil {
		return err
	}
	text, err := json.Marshal(vm.Record)
	if err != nil {
		return err
	}
	path := vm.Path(recordName)
	if err := os.WriteFile(path+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
