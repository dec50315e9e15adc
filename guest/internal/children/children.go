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
	"strconv"
	"sync"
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

	// A child may also stop before its Start has learned its PID.
	strayStops int           // counts the stops of unknown children
	unchecked  map[int]bool  // the stopped unknown children that continueUnexecuted has yet to check
	check      chan struct{} // wakes continueUnexecuted
}

type exit struct {
	pid    int
	status unix.WaitStatus
}

// A Child is a child process of the init.
type Child struct {
	PID int

	table     *Table
	mayStop   bool // set by StartProgram
	imageInit bool // set by MarkImageInit
	exited    chan struct{}
	status    unix.WaitStatus // valid once exited is closed
}

// Exited returns a channel that is closed once the child has been reaped.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Status returns how the child ended. It is valid once Exited is closed.
func (c *Child) Status() unix.WaitStatus { return c.status }

// MarkImageInit records that the child now runs the image's init. The tenant can hold that process's memory
// locks forever, so Exiting must not take them. MarkImageInit must not run concurrently with Exiting.
func (c *Child) MarkImageInit() { c.imageInit = true }

// Watch starts reaping the children of this process. Call it only once.
func Watch() *Table {
	t := newTable()
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGCHLD)
	go func() {
		for range changed {
			t.reap()
		}
	}()
	go func() {
		for range t.check {
			t.continueUnexecuted()
		}
	}()
	return t
}

func newTable() *Table {
	return &Table{known: map[int]*Child{}, unchecked: map[int]bool{}, check: make(chan struct{}, 1)}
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
		case status.Stopped() && c == nil:
			t.strayStops++
			t.unchecked[pid] = true
			select {
			case t.check <- struct{}{}:
			default:
			}
		case status.Stopped():
			if !c.mayStop {
				_ = unix.Kill(pid, unix.SIGCONT)
			}
		case c == nil:
			delete(t.unchecked, pid)
			t.strays[t.strayCount%len(t.strays)] = exit{pid, status}
			t.strayCount++
		default:
			delete(t.known, pid)
			c.status = status
			close(c.exited)
		}
	}
}

// continueUnexecuted continues the unknown children that have stopped before their exec, because the spawner or a
// launcher is waiting for that exec. The tenant can make a read of /proc block, so the reaper must not call this.
func (t *Table) continueUnexecuted() {
	t.mu.Lock()
	stopped := t.unchecked
	t.unchecked = map[int]bool{}
	t.mu.Unlock()
	for pid := range stopped {
		if !hasExecuted(pid) {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
	}
}

// hasExecuted reports whether a process has executed a program since it was forked. It returns false if it can't tell.
func hasExecuted(pid int) bool {
	const flagsField, forkNoExec = 6, 0x40 // the second is Linux's PF_FORKNOEXEC
	fields := statFields(pid)
	if len(fields) <= flagsField {
		return false
	}
	flags, err := strconv.ParseUint(string(fields[flagsField]), 10, 64)
	return err == nil && flags&forkNoExec == 0
}

// statFields returns the fields of /proc/PID/stat that follow the process's name.
func statFields(pid int) [][]byte {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
}

// Start calls fork, and returns the child that fork created. The child's exit is seen even if it comes
// before fork returns. Several calls of fork may run at once. Whenever the child stops, it is continued.
func (t *Table) Start(fork func() (pid int, err error)) (*Child, error) { return t.start(fork, false) }

// StartProgram is like Start, but once the child has executed its program, a signal such as SIGSTOP leaves it stopped.
// The function fork must not return before that exec.
func (t *Table) StartProgram(fork func() (pid int, err error)) (*Child, error) {
	return t.start(fork, true)
}

func (t *Table) start(fork func() (pid int, err error), mayStop bool) (*Child, error) {
	t.mu.Lock()
	first, stops := t.strayCount, t.strayStops
	t.mu.Unlock()
	pid, err := fork()
	if err != nil {
		return nil, err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	c := &Child{PID: pid, table: t, mayStop: mayStop, exited: make(chan struct{})}
	if status, ok := t.strayExit(pid, first); ok {
		c.status = status
		close(c.exited)
		return c, nil
	}
	t.known[pid] = c
	if !mayStop && t.strayStops != stops { // one of those stops may have been this child's
		_ = unix.Kill(pid, unix.SIGCONT)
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
