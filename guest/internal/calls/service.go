//go:build linux

package calls

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxRestarts limits restartService. The service itself may be what kills the namespaces, and each run
// takes a record.
const maxRestarts = 5

// startServices launches the recorded services, and waits until each has started or failed to start.
func (s *Server) startServices() {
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

// restartService launches a service again after it has died with the tenant's namespaces.
func (s *Server) restartService(c *call, command *pb.Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutdownErr == nil && s.live[c.key] == c && c.ctx.Err() == nil && c.restarts < maxRestarts {
		next := newCall(s, c.key)
		next.restarts = c.restarts + 1
		s.launch(next, command)
	}
}

// killAndWait sends SIGKILL to the call, and waits until its result has been recorded.
func (c *call) killAndWait() {
	c.signal(unix.SIGKILL)
	c.wait(context.Background(), func() bool { return c.result != nil })
}

// killAndDisable kills a service, and keeps it from starting at later boots.
func (c *call) killAndDisable() error {
	c.killAndWait()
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
