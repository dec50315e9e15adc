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

// A Process is a pidfd, so it never comes to mean another process.
type Process struct {
	t       *testing.T
	PID, fd int
}

// OpenProcess holds a process that the test has caused to start.
func OpenProcess(t *testing.T, pid int) Process {
	t.Helper()
	fd, err := unix.PidfdOpen(pid, 0)
	Must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return Process{t, pid, fd}
}

func VMMProcess(t *testing.T, s *host.Session) Process {
	t.Helper()
	return OpenProcess(t, VM(t, s).PID)
}

func (p Process) Signal(signal unix.Signal) {
	p.t.Helper()
	Must(p.t, unix.PidfdSendSignal(p.fd, signal, nil, 0))
}

func (p Process) Exited() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0)
	return n == 1
}

func (p Process) Kill() {
	p.t.Helper()
	p.Signal(unix.SIGKILL)
	PollUntil(p.t, "a killed process exits", p.Exited)
}

// pidsIn returns the processes that work under dir, as all of a VM's do.
func pidsIn(dir string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && WorksIn("/proc/"+entry.Name(), dir) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ProcessesIn is pidsIn, but returns their command lines.
func ProcessesIn(dir string) (found []string) {
	for _, pid := range pidsIn(dir) {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		found = append(found, string(args))
	}
	return found
}

// WorksIn takes a process's directory in /proc. A jailed VMM's directory is hidden, but its stdin is its disk.
func WorksIn(process, dir string) bool {
	if _, inner, found := strings.Cut(dir, "/root/"); found && strings.HasPrefix(dir, "/proc/") { // a smallDisk's
		dir = "/" + inner
	}
	cwd, _ := os.Readlink(process + "/cwd")
	stdin, _ := os.Readlink(process + "/fd/0")
	return strings.HasPrefix(cwd, dir+"/") || strings.HasPrefix(stdin, dir+"/")
}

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

type RecordedProcess struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
}

// ReadVMRecord reads the record in a session's directory vm.
func ReadVMRecord(t *testing.T, dir string) (record VMRecord) {
	t.Helper()
	Must(t, json.Unmarshal([]byte(ReadText(t, dir+"/vm.json")), &record))
	return record
}
