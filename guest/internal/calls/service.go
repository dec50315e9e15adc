//go:build linux

package calls

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const maxRevivals = 5

// startServices runs the session's services, and returns once each has started or failed to.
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

	// A service on a path that hangs must not keep the session from booting.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, c := range started {
		c.waitUntil(ctx, func() bool { return c.started || c.exited })
	}
}

// revive runs a service again after the tenant's space has died under it.
// It gives up after a few times, since the service may be the cause, and each run takes a record.
func (s *Server) revive(c *call, command *pb.Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping == nil && s.live[c.key] == c && c.life.Err() == nil && c.revivals < maxRevivals {
		next := newCall(s, c.key)
		next.revivals = c.revivals + 1
		s.launch(next, command)
	}
}

// stop kills the call, and waits until its result is on record.
func (c *call) stop() {
	c.signal(unix.SIGKILL)
	c.waitUntil(context.Background(), func() bool { return c.result != nil })
}

// retire stops a service for good.
func (c *call) retire() error {
	c.stop()
	if err := c.unlist(); err != nil {
		return c.server.orStopping(err)
	}
	return nil
}

// unlist keeps a service from running at boot, unless a client that saw this run end has started another.
func (c *call) unlist() error {
	return c.server.records.RemoveService([]byte(c.key.id), c.serial.Load())
}
