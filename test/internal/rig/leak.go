//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

// closeTimeout is how long a goroutine or a process may take to end after it has been closed, on a busy machine.
const closeTimeout = 5 * time.Second

// withoutLeaks calls run, and fails if that leaves a goroutine, a descriptor or a child process.
func withoutLeaks(run func() error) error {
	before := OpenDescriptors()
	if err := run(); err != nil {
		return err
	}
	err := findLeaks(before)
	deadline := time.Now().Add(closeTimeout)
	for err != nil && time.Now().Before(deadline) {
		time.Sleep(100 * time.Millisecond)
		err = findLeaks(before)
	}
	return err
}

func findLeaks(before []string) error {
	err := goleak.Find()
	for _, descriptor := range OpenDescriptors() {
		if !slices.Contains(before, descriptor) {
			err = errors.Join(err, fmt.Errorf("descriptor %s is still open", descriptor))
		}
	}
	if unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil {
		err = errors.Join(err, fmt.Errorf("child processes are running or were not waited for: %q", childProcesses()))
	}
	return err
}

// OpenDescriptors lists this process's descriptors, except those that Go's poller opens on first use.
func OpenDescriptors() (open []string) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && !strings.HasPrefix(target, "anon_inode:[event") {
			open = append(open, filepath.Base(link)+" ("+target+")")
		}
	}
	return open
}

func childProcesses() (children []string) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		pids, _ := os.ReadFile(list)
		for pid := range strings.FieldsSeq(string(pids)) {
			name, _ := os.ReadFile("/proc/" + pid + "/comm")
			children = append(children, pid+" "+strings.TrimSpace(string(name)))
		}
	}
	return children
}
