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
type Usage struct{ cpu, peak, events *os.File }

// OpenUsage opens the cgroup's counters. The caller must close the result.
func (c Group) OpenUsage() *Usage {
	open := func(name string) *os.File {
		// os.Open would also register the file with the runtime's poller, which takes more system calls.
		fd, _ := unix.Open(c.File(name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return os.NewFile(uintptr(fd), name)
	}
	return &Usage{open("cpu.stat"), open("memory.peak"), open("memory.events")}
}

// CPUTime returns the user and system time of all the cgroup's processes.
func (u *Usage) CPUTime() time.Duration {
	return time.Duration(readCounter(u.cpu, "usage_usec ")) * time.Microsecond
}

// PeakMemory returns the most memory, in bytes, that the cgroup has held at once.
func (u *Usage) PeakMemory() int64 { return readCounter(u.peak, "") }

// OOMKills returns how many of the cgroup's processes the kernel has killed for lack of memory.
func (u *Usage) OOMKills() int64 { return readCounter(u.events, "oom_kill ") }

// Close closes the counters' files.
func (u *Usage) Close() {
	u.cpu.Close()
	u.peak.Close()
	u.events.Close()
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
