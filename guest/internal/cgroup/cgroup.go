//go:build linux

// Package cgroup creates, limits, measures and kills cgroups, through the files of cgroup v2.
package cgroup

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
)

// A Group is the path of a cgroup's directory.
type Group string

// Root is the root of the hierarchy.
const Root Group = "/sys/fs/cgroup"

// KillTimeout is how long a process may take to die of SIGKILL before it counts as stuck.
const KillTimeout = 2 * time.Second

// File returns the path of one of the cgroup's files.
func (c Group) File(name string) string { return string(c) + "/" + name }

// Set writes one of the cgroup's files.
func (c Group) Set(name, value string) error { return sysfile.Write(c.File(name), value) }

// Add moves a process into the cgroup.
func (c Group) Add(pid int) error { return c.Set("cgroup.procs", strconv.Itoa(pid)) }

// EnableControllers gives the cgroup's children the CPU, memory and PID controllers.
func (c Group) EnableControllers() error {
	return c.Set("cgroup.subtree_control", "+cpu +memory +pids")
}

// Create makes a child cgroup.
func (c Group) Create(name string) (Group, error) {
	return Group(c.File(name)), os.Mkdir(c.File(name), 0o755)
}

// Counter returns the number that follows key in one of the cgroup's files, or zero if there is none. An
// empty key reads a file that holds only a number.
func (c Group) Counter(name, key string) int64 {
	text, _ := sysfile.Read(c.File(name))
	return numberAfter(text, key)
}

func numberAfter(text []byte, key string) int64 {
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key); ok {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

// Tree lists the cgroup and its descendants, parents first.
func (c Group) Tree() []Group {
	var all []Group
	_ = filepath.WalkDir(string(c), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			all = append(all, Group(path))
		}
		return nil
	})
	return all
}

// PIDs lists the processes in the cgroup and its descendants.
func (c Group) PIDs() (pids []int) {
	for _, member := range c.Tree() {
		listed, _ := os.ReadFile(member.File("cgroup.procs"))
		for field := range strings.FieldsSeq(string(listed)) {
			if pid, _ := strconv.Atoi(field); pid > 1 {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Signal signals every process in the cgroup and its descendants.
func (c Group) Signal(signal unix.Signal) {
	for _, pid := range c.PIDs() {
		_ = unix.Kill(pid, signal)
	}
}

// Kill kills every process in the cgroup and its descendants. It returns when they are gone, or after twice
// KillTimeout.
func (c Group) Kill() {
	if c.Set("cgroup.kill", "1") != nil || c.WaitEmpty(KillTimeout) {
		return
	}
	AbortHungFUSE()
	c.WaitEmpty(KillTimeout)
}

// AbortHungFUSE aborts every FUSE connection that has an unanswered request. A process that waits for such
// an answer does not die of SIGKILL.
func AbortHungFUSE() {
	const dir = "/sys/fs/fuse/connections"
	_ = unix.Mount("fusectl", dir, "fusectl", 0, "") // fails harmlessly if it is already mounted
	connections, _ := filepath.Glob(dir + "/*")
	for _, connection := range connections {
		if waiting, _ := sysfile.Read(connection + "/waiting"); string(waiting) != "0\n" {
			_ = sysfile.Write(connection+"/abort", "1")
		}
	}
}

// WaitEmpty waits until the cgroup and its descendants have no process, and reports whether that happened
// within the limit. A negative limit waits forever.
func (c Group) WaitEmpty(limit time.Duration) bool { return c.waitEvent("populated 0", limit) }

// waitEvent waits until cgroup.events contains event, and reports whether that happened within the limit.
func (c Group) waitEvent(event string, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	events, err := os.Open(c.File("cgroup.events"))
	for err != nil {
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV):
			return true // the cgroup has been removed
		case limit >= 0 && time.Now().After(deadline):
			return false
		}
		time.Sleep(100 * time.Millisecond) // out of descriptors or memory, which may pass
		events, err = os.Open(c.File("cgroup.events"))
	}
	defer events.Close()
	if limit >= 0 {
		_ = events.SetReadDeadline(deadline)
	}
	raw, err := events.SyscallConn()
	if err != nil {
		return false
	}
	text := make([]byte, 64)
	return raw.Read(func(fd uintptr) bool {
		n, err := unix.Pread(int(fd), text, 0)
		return err != nil || bytes.Contains(text[:n], []byte(event))
	}) == nil
}

// Remove removes the cgroup and its descendants, except for those that still have processes.
func (c Group) Remove() {
	for _, member := range slices.Backward(c.Tree()) {
		_ = unix.Rmdir(string(member))
	}
}

// Freeze stops every process in the cgroup, and waits up to a second for that to take effect.
// A process that is blocked in the kernel stops when it returns from there.
func (c Group) Freeze() error {
	if err := c.Set("cgroup.freeze", "1"); err != nil {
		return err
	}
	c.waitEvent("frozen 1", time.Second)
	return nil
}

// Thaw undoes Freeze.
func (c Group) Thaw() error { return c.Set("cgroup.freeze", "0") }
