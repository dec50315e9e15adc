//go:build linux

package cgroup

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
)

// Usage reads what a cgroup has consumed. Opening a cgroup's files takes longer than reading them,
// so a Usage holds them open. A counter that can't be read is zero.
type Usage struct {
	cpu, peak, current, events, state *os.File
	earlierCPU                        time.Duration // what was used before Reset
}

// OpenUsage opens the cgroup's counters. The caller must close the result.
func (c Group) OpenUsage() *Usage {
	open := func(name string, flags int) *os.File {
		// os.Open would also register the file with the runtime's poller, which takes more system calls.
		fd, _ := unix.Open(c.File(name), flags|unix.O_CLOEXEC, 0)
		return os.NewFile(uintptr(fd), name)
	}
	return &Usage{
		cpu: open("cpu.stat", unix.O_RDONLY), peak: open("memory.peak", unix.O_RDWR), current: open("memory.current", unix.O_RDONLY),
		events: open("memory.events", unix.O_RDONLY), state: open("cgroup.events", unix.O_RDONLY),
	}
}

// CPUTime returns the user and system time of all the cgroup's processes.
func (u *Usage) CPUTime() time.Duration {
	return time.Duration(readCounter(u.cpu, "usage_usec "))*time.Microsecond - u.earlierCPU
}

// PeakMemory returns the most memory, in bytes, that the cgroup has held at once.
func (u *Usage) PeakMemory() int64 { return readCounter(u.peak, "") }

// OOMKills returns how many of the cgroup's processes the kernel has killed for lack of memory.
func (u *Usage) OOMKills() int64 { return readCounter(u.events, "oom_kill ") }

// Reset makes the counters start again, for other processes. It returns false if they can't: the cgroup still has a
// process, has had one killed for lack of memory, or holds enough page cache to distort the next peak.
func (u *Usage) Reset() bool {
	const maxLeftover = 512 << 10 // the kernel charges memory in batches of 256 KiB
	if u.state == nil || u.current == nil || readCounter(u.state, "populated ") != 0 || readCounter(u.current, "") > maxLeftover || u.OOMKills() > 0 {
		return false
	}
	u.earlierCPU += u.CPUTime()
	_, err := u.peak.WriteString("0")
	return err == nil
}

// Close closes the counters' files.
func (u *Usage) Close() {
	for _, file := range []*os.File{u.cpu, u.peak, u.current, u.events, u.state} {
		file.Close()
	}
}

// readCounter is Group.Counter for an open file.
func readCounter(file *os.File, key string) (count int64) {
	_ = sysfile.Control(file, func(fd int) error {
		var text [256]byte // the counters that Usage reads are near the start of their files
		n, err := unix.Pread(fd, text[:], 0)
		count = numberAfter(text[:max(n, 0)], key)
		return err
	})
	return count
}
