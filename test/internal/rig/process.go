//go:build linux

package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

// A Process refers to a process by pidfd, so a reused PID can't make it mean another.
type Process struct {
	t       *testing.T
	PID, fd int
}

// OpenProcess returns a process that the test has caused to start.
func OpenProcess(t *testing.T, pid int) Process {
	t.Helper()
	fd, err := unix.PidfdOpen(pid, 0)
	Must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return Process{t, pid, fd}
}

// VMMProcess returns the VMM of a session that is awake.
func VMMProcess(t *testing.T, s *host.Session) Process {
	t.Helper()
	return OpenProcess(t, VM(t, s).PID)
}

// Signal sends the process a signal.
func (p Process) Signal(signal unix.Signal) {
	p.t.Helper()
	Must(p.t, unix.PidfdSendSignal(p.fd, signal, nil, 0))
}

// Exited reports whether the process has exited.
func (p Process) Exited() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0)
	return n == 1
}

// Kill kills the process, and waits until it has exited.
func (p Process) Kill() {
	p.t.Helper()
	p.Signal(unix.SIGKILL)
	PollUntil(p.t, "a killed process exits", p.Exited)
}

// KillIfRunning is like Kill, for a process that may have ended by itself.
func (p Process) KillIfRunning() {
	p.t.Helper()
	_ = unix.PidfdSendSignal(p.fd, unix.SIGKILL, nil, 0)
	PollUntil(p.t, "a killed process exits", p.Exited)
}

// pidsIn returns the processes that work under dir. All of a VM's processes work under its state directory.
func pidsIn(dir string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && WorksIn("/proc/"+entry.Name(), dir) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ProcessesIn returns the command lines of the processes that work under dir.
func ProcessesIn(dir string) (found []string) {
	for _, pid := range pidsIn(dir) {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		found = append(found, string(args))
	}
	return found
}

// WorksIn reports whether a process, given by its directory in /proc, has its working directory or its stdout under dir.
// A jailed VMM's working directory is hidden, but its stdout is its console.
func WorksIn(process, dir string) bool {
	if _, inner, found := strings.Cut(dir, "/root/"); found && strings.HasPrefix(dir, "/proc/") { // dir is in another mount namespace
		dir = "/" + inner
	}
	cwd, _ := os.Readlink(process + "/cwd")
	stdout, _ := os.Readlink(process + "/fd/1")
	return strings.HasPrefix(cwd, dir+"/") || strings.HasPrefix(stdout, dir+"/")
}

// WantNoProcessIn checks that no process works under dir.
func WantNoProcessIn(t *testing.T, dir string) {
	t.Helper()
	if left := ProcessesIn(dir); len(left) > 0 {
		t.Errorf("processes are left: %q", left)
	}
}

// A VMRecord is the part of vm.json that identifies a VM's processes.
type VMRecord struct {
	Format    int               `json:"format"`
	HostBoot  string            `json:"host_boot"`
	Processes []RecordedProcess `json:"processes"`
}

// A RecordedProcess is one process in a VMRecord.
type RecordedProcess struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
}

// ReadVMRecord reads vm.json in dir, which is a session's subdirectory "vm".
func ReadVMRecord(t *testing.T, dir string) (record VMRecord) {
	t.Helper()
	Must(t, json.Unmarshal([]byte(ReadText(t, dir+"/vm.json")), &record))
	return record
}
