//go:build linux

package space

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A cgroup is the path of one. The operator's processes are in the root; under it is the tenant's,
// which holds the limits; and under that is one for each call.
type cgroup string

const rootCgroup cgroup = "/sys/fs/cgroup"

// killPatience is how long a process may take to die of SIGKILL before it counts as stuck.
const killPatience = 2 * time.Second

// newTenantCgroup makes a cgroup whose limits leave memory and process ids for the operator.
func newTenantCgroup(name string) (cgroup, error) {
	const (
		operatorMemory = 32 << 20
		memoryPerTask  = 512 << 10 // more than a forked shell takes, so a fork bomb meets this limit first
	)
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return "", err
	}
	total := machine.Totalram * uint64(machine.Unit)
	if total < 2*operatorMemory {
		return "", errors.New("the kernel leaves under 64 MiB of memory; give the session more")
	}
	if err := rootCgroup.shareControllers(); err != nil {
		return "", err
	}
	c, err := rootCgroup.create(name)
	if err != nil {
		return "", err
	}
	memory := total - total/64 - operatorMemory
	return c, errors.Join(
		c.set("memory.max", strconv.FormatUint(memory, 10)),
		c.set("pids.max", strconv.FormatUint(min(memory/memoryPerTask, 1<<20), 10)),
	)
}

func (c cgroup) file(name string) string      { return string(c) + "/" + name }
func (c cgroup) set(name, value string) error { return WriteSetting(c.file(name), value) }
func (c cgroup) admit(pid int) error          { return c.set("cgroup.procs", strconv.Itoa(pid)) }

func (c cgroup) shareControllers() error {
	return c.set("cgroup.subtree_control", "+cpu +memory +pids")
}

func (c cgroup) create(name string) (cgroup, error) {
	return cgroup(c.file(name)), os.Mkdir(c.file(name), 0o755)
}

// counter returns the number after key in a file, or zero. An empty key reads a bare number.
func (c cgroup) counter(name, key string) int64 {
	text, _ := readFile(c.file(name))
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

// tree lists the cgroup and all below it, parents first.
func (c cgroup) tree() []cgroup {
	var all []cgroup
	_ = filepath.WalkDir(string(c), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			all = append(all, cgroup(path))
		}
		return nil
	})
	return all
}

// pids lists the processes in the tree.
func (c cgroup) pids() (pids []int) {
	for _, member := range c.tree() {
		listed, _ := os.ReadFile(member.file("cgroup.procs"))
		for field := range strings.FieldsSeq(string(listed)) {
			if pid, _ := strconv.Atoi(field); pid > 1 {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// signal signals each process in the tree.
func (c cgroup) signal(signal unix.Signal) {
	for _, pid := range c.pids() {
		_ = unix.Kill(pid, signal)
	}
}

// kill kills each process in the tree, and waits a short while for them to go.
func (c cgroup) kill() {
	if c.set("cgroup.kill", "1") != nil || c.awaitEmpty(killPatience) {
		return
	}
	abortHungFUSE()
	c.awaitEmpty(killPatience)
}

// abortHungFUSE cuts off the FUSE servers that owe a reply. Until one comes, even SIGKILL waits.
func abortHungFUSE() {
	const dir = "/sys/fs/fuse/connections"
	_ = unix.Mount("fusectl", dir, "fusectl", 0, "") // only the first call mounts it
	connections, _ := filepath.Glob(dir + "/*")
	for _, connection := range connections {
		if waiting, _ := readFile(connection + "/waiting"); string(waiting) != "0\n" {
			_ = WriteSetting(connection+"/abort", "1")
		}
	}
}

// awaitEmpty reports whether the tree has no process within the limit. A negative limit is none.
func (c cgroup) awaitEmpty(limit time.Duration) bool { return c.await("populated 0", limit) }

func (c cgroup) await(event string, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	events, err := os.Open(c.file("cgroup.events"))
	for err != nil {
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV):
			return true // removed
		case limit >= 0 && time.Now().After(deadline):
			return false
		}
		time.Sleep(100 * time.Millisecond) // descriptors or memory have run out, for now
		events, err = os.Open(c.file("cgroup.events"))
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

// remove removes as much of the tree as is empty.
func (c cgroup) remove() {
	all := c.tree()
	for i := range all {
		_ = unix.Rmdir(string(all[len(all)-1-i]))
	}
}
