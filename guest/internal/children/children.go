//go:build linux

// Package children starts and reaps the init's child processes.
//
// One goroutine reaps every child, and hands each exit status to the Child that stands for that process.
// Nothing else in the init may wait for a process, since it would race with that goroutine.
package children

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
)

// A Table holds the children that have been started and not yet reaped.
type Table struct {
	mu    sync.Mutex
	known map[int]*Child

	// A child may exit before its Start has learned its PID, so the latest exits of unknown children are kept in a
	// ring. With CLONE_PARENT, the tenant can give the init any number of unknown children.
	strays     [256]exit
	strayCount int
}

type exit struct {
	pid    int
	status unix.WaitStatus
}

// A Child is a child process of the init.
type Child struct {
	PID int

	table     *Table
	mayStop   atomic.Bool // set by AllowStop
	imageInit bool        // set by MarkImageInit
	exited    chan struct{}
	status    unix.WaitStatus // valid once exited is closed
}

// Exited returns a channel that is closed once the child has been reaped.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Status returns how the child ended. It is valid once Exited is closed.
func (c *Child) Status() unix.WaitStatus { return c.status }

// AllowStop lets the child stay stopped after a signal such as SIGSTOP. Until then, a child that stops is
// continued at once.
func (c *Child) AllowStop() { c.mayStop.Store(true) }

// MarkImageInit records that the child now runs the image's init. The tenant can hold that process's memory
// locks forever, so Exiting must not take them. MarkImageInit must not run concurrently with Exiting.
func (c *Child) MarkImageInit() { c.imageInit = true }

// Watch starts reaping the children of this process. Call it only once.
func Watch() *Table {
	t := &Table{known: map[int]*Child{}}
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGCHLD)
	go func() {
		for range changed {
			t.reap()
		}
	}()
	return t
}

func (t *Table) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED, nil)
		c := t.known[pid]
		switch {
		case pid <= 0:
			return
		case status.Stopped():
			// A process that the tenant has stopped before its exec would block the spawner or a launcher.
			if c == nil || !c.mayStop.Load() {
				_ = unix.Kill(pid, unix.SIGCONT)
			}
		case c == nil:
			t.strays[t.strayCount%len(t.strays)] = exit{pid, status}
			t.strayCount++
		default:
			delete(t.known, pid)
			c.status = status
			close(c.exited)
		}
	}
}

// Start calls fork, and returns the child that fork created. The child's exit is seen even if it comes
// before fork returns. Several calls of fork may run at once.
func (t *Table) Start(fork func() (pid int, err error)) (*Child, error) {
	t.mu.Lock()
	first := t.strayCount
	t.mu.Unlock()
	pid, err := fork()
	if err != nil {
		return nil, err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	c := &Child{PID: pid, table: t, exited: make(chan struct{})}
	if status, ok := t.strayExit(pid, first); ok {
		c.status = status
		close(c.exited)
	} else {
		t.known[pid] = c
	}
	return c, nil
}

// strayExit returns how a child ended, if it was reaped after t.strayCount had the value first. If a flood of other exits
// has displaced the child's, the child counts as killed. The caller holds t.mu.
func (t *Table) strayExit(pid, first int) (_ unix.WaitStatus, reaped bool) {
	oldest := max(first, t.strayCount-len(t.strays))
	for i := t.strayCount - 1; i >= oldest; i-- {
		if stray := t.strays[i%len(t.strays)]; stray.pid == pid {
			return stray.status, true
		}
	}
	lost := oldest > first && errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD)
	return unix.WaitStatus(unix.SIGKILL), lost
}

// WhileUnreaped calls do, unless the child has been reaped. While do runs, the PID can't be reused.
func (c *Child) WhileUnreaped(do func()) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if c.table.known[c.PID] == c {
		do()
	}
}

// Signal signals the child, unless it has been reaped.
func (c *Child) Signal(signal unix.Signal) {
	c.WhileUnreaped(func() { _ = unix.Kill(c.PID, signal) })
}

// Wait waits for the child to exit, and reports whether it did so within the limit.
func (c *Child) Wait(limit time.Duration) bool {
	select {
	case <-c.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// Exiting reports whether the child has exited or has begun to. The exit of a PID 1 is reported only after
// every other process in its namespace has died, which is too late to explain their deaths.
func (c *Child) Exiting() bool {
	exiting := true
	c.WhileUnreaped(func() {
		// An exiting process first releases its memory. process_vm_readv detects that much faster than a
		// read of /proc, but it takes the process's memory locks.
		if c.imageInit {
			sizes, _ := sysfile.Read(fmt.Sprintf("/proc/%d/statm", c.PID))
			exiting = bytes.HasPrefix(sizes, []byte("0 "))
			return
		}
		var b byte
		_, err := unix.ProcessVMReadv(c.PID, []unix.Iovec{{Base: &b, Len: 1}}, []unix.RemoteIovec{{Len: 1}}, 0)
		exiting = errors.Is(err, unix.ESRCH)
	})
	return exiting
}

// ReadProcFile returns a file from the child's directory in /proc, or nil if the child has been reaped.
func (c *Child) ReadProcFile(name string) (text []byte) {
	c.WhileUnreaped(func() { text, _ = os.ReadFile(fmt.Sprintf("/proc/%d/%s", c.PID, name)) })
	return bytes.TrimSpace(text)
}
