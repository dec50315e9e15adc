//go:build linux

package test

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

// A heldProcess is a pidfd, so it never comes to mean another process.
type heldProcess struct {
	t       *testing.T
	pid, fd int
}

// holdProcess holds a process that the test has caused to start.
func holdProcess(t *testing.T, pid int) heldProcess {
	t.Helper()
	fd, err := unix.PidfdOpen(pid, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return heldProcess{t, pid, fd}
}

func holdVMM(t *testing.T, s *host.Session) heldProcess {
	t.Helper()
	return holdProcess(t, vmOf(t, s).PID)
}

func (p heldProcess) signal(signal unix.Signal) {
	p.t.Helper()
	must(p.t, unix.PidfdSendSignal(p.fd, signal, nil, 0))
}

func (p heldProcess) exited() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0)
	return n == 1
}

func (p heldProcess) kill() {
	p.t.Helper()
	p.signal(unix.SIGKILL)
	pollUntil(p.t, "a killed process exits", p.exited)
}

// pidsIn returns the processes that work under dir, as all of a VM's do.
func pidsIn(dir string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && worksIn("/proc/"+entry.Name(), dir) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// processesIn is pidsIn, but returns their command lines.
func processesIn(dir string) (found []string) {
	for _, pid := range pidsIn(dir) {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		found = append(found, string(args))
	}
	return found
}

// worksIn takes a process's directory in /proc. A jailed VMM's directory is hidden, but its stdin is its disk.
func worksIn(process, dir string) bool {
	if _, inner, found := strings.Cut(dir, "/root/"); found && strings.HasPrefix(dir, "/proc/") { // a smallDisk's
		dir = "/" + inner
	}
	cwd, _ := os.Readlink(process + "/cwd")
	stdin, _ := os.Readlink(process + "/fd/0")
	return strings.HasPrefix(cwd, dir+"/") || strings.HasPrefix(stdin, dir+"/")
}

func wantNoProcessIn(t *testing.T, dir string) {
	t.Helper()
	if left := processesIn(dir); len(left) > 0 {
		t.Errorf("processes are left: %q", left)
	}
}

// A vmRecord is the part of vm.json that identifies a VM's processes.
type vmRecord struct {
	Format    int               `json:"format"`
	HostBoot  string            `json:"host_boot"`
	Processes []recordedProcess `json:"processes"`
}

type recordedProcess struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
}

// vmRecordIn reads the record in a session's directory vm.
func vmRecordIn(t *testing.T, dir string) (record vmRecord) {
	t.Helper()
	must(t, json.Unmarshal([]byte(readText(t, dir+"/vm.json")), &record))
	return record
}
