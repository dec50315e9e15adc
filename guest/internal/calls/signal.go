//go:build linux

package calls

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Signal implements CallService.
func (s *Server) Signal(ctx context.Context, request *pb.SignalRequest) (*pb.SignalResponse, error) {
	signal := unix.Signal(request.GetSignal())
	if signal < 1 || signal > 64 {
		return nil, errkind.Invalid.Errorf("signal %d is not between 1 and 64", signal)
	}
	k := keyOf(request.GetId(), request.GetToken())
	s.mu.Lock()
	c, err := s.find(k, 0)
	if c != nil && signal == unix.SIGKILL {
		c.kill(errKilled) // while s.mu keeps it from being revived
	}
	s.mu.Unlock()
	switch {
	case err != nil:
	case c == nil && k.id == "": // it has ended and been forgotten
	case c == nil:
		err = errNoCall(k)
	case c.service && signal == unix.SIGKILL:
		err = c.retire()
	case signal == unix.SIGKILL:
		c.signal(signal)
	default:
		if err = c.awaitProcess(ctx); err == nil {
			c.signal(signal)
		}
	}
	return &pb.SignalResponse{}, err
}

// awaitProcess waits until a call that is starting has a process to signal, or never will.
func (c *call) awaitProcess(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.await(ctx, func() bool { return c.process != nil || c.exited || c.queued })
	if c.queued {
		return errkind.Invalid.Errorf(
			"the turn %q is queued behind another, so the harness has no work of it to signal; kill it to withdraw its message", c.key.id)
	}
	return err
}

// signal sends SIGKILL to every process of the call, and any other signal to its foreground.
func (c *call) signal(signal unix.Signal) {
	c.mu.Lock()
	process, terminal := c.process, c.terminal
	c.mu.Unlock()
	switch {
	case signal == unix.SIGKILL:
		c.kill(errKilled)
		if process != nil {
			process.Kill()
		}
	case process == nil:
	case terminal == nil || !terminal.Signal(signal):
		process.Signal(signal)
	}
}

// interrupt makes cause the call's result. A terminal is hung up, since shells ignore SIGTERM.
func (c *call) interrupt(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exited {
		return
	}
	if c.interrupted = cause; c.terminal != nil {
		c.process.Signal(unix.SIGHUP)
	}
}
