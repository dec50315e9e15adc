//go:build linux

// Package systemd follows the boot and shutdown of a systemd that runs as the tenant's PID 1.
//
// It learns everything from the init's own /proc, and acts only through signals. It never talks to systemd
// over a socket, since systemd and its configuration belong to the tenant.
package systemd

import (
	"bytes"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/children"
)

// A Monitor follows one systemd process.
type Monitor struct {
	pid1      *children.Child
	tenant    cgroup.Group
	listening chan struct{}
	finish    sync.Once
}

const (
	// listenTimeout bounds the wait for systemd's socket. The tenant's generators run first, and may hang.
	listenTimeout = 30 * time.Second
	// finalStageTimeout is how long the processes that outlive all units get after SIGTERM.
	finalStageTimeout = 5 * time.Second

	signalPowerOff = unix.Signal(34 + 4) // SIGRTMIN+4
)

// Watch starts to follow systemd, which runs as pid1 somewhere in the tenant's cgroup, and will listen on socket.
// The caller must keep a child of the init running in the tenant's PID namespace.
func Watch(pid1 *children.Child, tenant cgroup.Group, socket string) *Monitor {
	m := &Monitor{pid1: pid1, tenant: tenant, listening: make(chan struct{})}
	go func() {
		defer close(m.listening)
		m.poll(listenTimeout, func() bool {
			return bytes.Contains(pid1.ReadProcFile("net/unix"), []byte(socket+"\n"))
		})
	}()
	// The final stage starts by signalling every process. At least one of them is a child of the init,
	// so SIGCHLD says when to look.
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		defer signal.Stop(exits)
		for !m.InFinalStage() {
			select {
			case <-exits:
			case <-pid1.Exited():
				return
			}
		}
		m.FinishShutdown()
	}()
	return m
}

// Listening returns a channel that is closed once systemd listens on the socket given to Watch, or the wait has timed out.
func (m *Monitor) Listening() <-chan struct{} { return m.listening }

// poll waits until done returns true, systemd exits, or the limit passes. It is for conditions that the
// kernel has no event for. The interval grows, so that polling costs a slow guest little.
func (m *Monitor) poll(limit time.Duration, done func() bool) {
	began := time.Now()
	for !done() && time.Since(began) < limit {
		if m.pid1.Wait(10*time.Millisecond + time.Since(began)/16) {
			return
		}
	}
}

// InFinalStage reports whether systemd has stopped its units and become systemd-shutdown, which kills
// all remaining processes. It returns false for a nil Monitor.
func (m *Monitor) InFinalStage() bool {
	const maxComm = 15 // the kernel truncates a process's name
	return m != nil && string(m.pid1.ReadProcFile("comm")) == "systemd-shutdown"[:maxComm]
}

// FinishShutdown speeds up the final stage, if systemd is in it, and returns when that stage is over.
//
// Left alone, systemd-shutdown sleeps until one of its own children exits, and calls are not its children.
// It also waits 90 seconds for a process that ignores SIGTERM.
func (m *Monitor) FinishShutdown() {
	m.finish.Do(func() {
		if !m.InFinalStage() {
			return
		}
		wakeAndCheck := func() bool {
			m.pid1.Signal(unix.SIGCHLD)
			return m.pid1.Exiting()
		}
		m.poll(finalStageTimeout, wakeAndCheck)
		for _, pid := range m.tenant.PIDs() {
			if pid != m.pid1.PID {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		m.poll(finalStageTimeout, wakeAndCheck)
		m.pid1.Signal(unix.SIGKILL)
	})
}

// PowerOff asks systemd to stop its units and exit, and waits for that for up to the grace period.
func (m *Monitor) PowerOff(grace time.Duration) {
	overdue := time.After(grace)
	select {
	case <-m.listening: // before this, systemd would miss the signal
	case <-overdue:
		return
	}
	m.pid1.Signal(unix.SIGCONT)
	m.pid1.Signal(signalPowerOff)
	select {
	case <-m.pid1.Exited():
	case <-overdue:
	}
}
