//go:build linux

package calls

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/backoff"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxRestarts limits how often a service without restart is launched again because it has died with the tenant's
// namespaces. The service itself may be what kills them.
const maxRestarts = 5

// keptRuns is how many runs of a service that restarts stay on record in each boot. Otherwise a crash loop would
// flood the list of calls, and push out the stored output of other calls.
const keptRuns = 5

// StartServices launches the recorded services, and waits until each has started or failed to start.
func (s *Server) StartServices() {
	services, err := s.records.Services()
	if err != nil {
		slog.Error("can't start the services", "error", err)
	}
	var started []*call
	s.mu.Lock()
	for name, command := range services {
		started = append(started, s.launch(newCall(s, key{id: name}), command))
	}
	s.mu.Unlock()

	// The wait is limited, because a service whose path hangs must not keep the session from booting.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, c := range started {
		c.wait(ctx, func() bool { return c.started || c.exited })
	}
}

// restart launches the next run of a service that has ended after uptime, once the back-off has passed.
// Meanwhile this run stays live, so that a kill or a replacement still finds it.
func (c *call) restart(command *pb.Command, uptime time.Duration) {
	select {
	case <-c.server.shutdownBegan: // what the service has left running gets its grace period
		return
	default:
	}
	if c.process != nil {
		c.process.Kill() // what it has left running would collide with the next run
	}
	if serial := c.serial.Load(); serial != 0 {
		c.recordedRuns = append(c.recordedRuns, serial)
	}
	if len(c.recordedRuns) >= keptRuns && c.server.records.Forget(c.recordedRuns[0]) == nil {
		c.recordedRuns = c.recordedRuns[1:]
	}
	delay := backoff.Next(c.restartDelay, uptime)
	select {
	case <-time.After(delay):
		c.server.launchNextRun(c, command, delay)
	case <-c.ctx.Done():
	case <-c.server.shutdownBegan:
	}
}

// launchNextRun launches a service again, unless it has been killed or replaced.
func (s *Server) launchNextRun(c *call, command *pb.Command, waited time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutdownErr == nil && s.live[c.key] == c && c.ctx.Err() == nil {
		next := newCall(s, c.key)
		next.restarts, next.restartDelay, next.recordedRuns = c.restarts+1, waited, c.recordedRuns
		s.launch(next, command)
	}
}

// ExpectsPort reports whether a service that has named this port is starting, is running, or is about to restart.
// It fails if the session is going to sleep.
func (s *Server) ExpectsPort(port uint16) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.live {
		if c.port == 0 || c.port != port {
			continue
		}
		c.mu.Lock()
		alive := !c.processesGone && c.ctx.Err() == nil
		c.mu.Unlock()
		if alive {
			return true, s.shutdownErr
		}
	}
	return false, s.shutdownErr
}

// killAndWait sends SIGKILL to the call, and waits until its result has been recorded.
func (c *call) killAndWait() {
	c.signal(unix.SIGKILL)
	c.wait(context.Background(), func() bool { return c.result != nil })
}

// killAndDisable kills a service, and keeps it from starting at later boots.
func (c *call) killAndDisable() error {
	c.killAndWait()
	c.server.reports.Clear(c.key.id)
	if err := c.disableAtBoot(); err != nil {
		return c.server.preferShutdownErr(err)
	}
	return nil
}

// disableAtBoot keeps a service from starting at later boots. It does nothing if a client has meanwhile
// started a newer run.
func (c *call) disableAtBoot() error {
	return c.server.records.RemoveService([]byte(c.key.id), c.serial.Load())
}
