//go:build linux

package vmm

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A processID identifies a process until the host restarts. A pid alone does not, since pids are reused.
type processID struct {
	PID     int    `json:"pid"`
	Started string `json:"started"` // in clock ticks since the host booted
}

// HostBoot identifies the host's current boot.
var HostBoot = sync.OnceValues(func() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
})

// A process is one of a VM's processes. It is controlled through a pidfd, which works for a child and for an adopted process alike.
type process struct {
	processID
	fd    *os.File
	ticks atomic.Int64 // the latest reading of its CPU time, in clock ticks
}

func openProcess(pid int) (*process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	_ = unix.SetNonblock(fd, true) // fails only for a bad descriptor
	p := &process{fd: os.NewFile(uintptr(fd), "pidfd")}
	if p.processID, _, err = readStat(pid); err != nil {
		p.fd.Close()
		return nil, err
	}
	return p, nil
}

// IsShortage reports whether an error means that the host is short of a resource for now, such as descriptors.
// Such an error says nothing about the state of a VM.
func IsShortage(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) ||
		errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EDQUOT)
}

// readStat returns the ID of the process that now has a pid, and that process's CPU time in clock ticks.
func readStat(pid int) (_ processID, ticks int64, _ error) {
	const userField, systemField, startedField = 11, 12, 19 // counted from the field after the command's name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if IsShortage(err) {
		return processID{}, 0, err
	}
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startedField {
		return processID{}, 0, unix.ESRCH
	}
	user, _ := strconv.ParseInt(fields[userField], 10, 64)
	system, _ := strconv.ParseInt(fields[systemField], 10, 64)
	return processID{pid, fields[startedField]}, user + system, nil
}

// cpuTime returns the CPU time that the process has used. Once the process is gone, it returns the last reading.
func (p *process) cpuTime() time.Duration {
	const tick = 10 * time.Millisecond
	if id, ticks, _ := readStat(p.PID); id == p.processID {
		p.ticks.Store(ticks)
	}
	return time.Duration(p.ticks.Load()) * tick
}

// wait waits for the process to exit, and reaps it if it is a child of this process. Closing p.fd makes wait fail.
func (p *process) wait() error {
	raw, err := p.fd.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		if !readable(fd) {
			return false
		}
		p.cpuTime() // takes a last reading, which is impossible once the process is reaped
		_ = unix.Waitid(unix.P_PIDFD, int(fd), nil, unix.WEXITED|unix.WNOHANG, nil)
		return true
	})
}

// exited reports whether the process has exited, even if it has not been reaped yet.
func (p *process) exited() (exited bool) {
	if raw, err := p.fd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { exited = readable(fd) })
	}
	return exited
}

func readable(fd uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return n > 0
}

func (p *process) kill() {
	if raw, err := p.fd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
}
