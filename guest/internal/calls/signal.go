//go:build linux

package calls

import (
	"context"
	"slices"
	"strings"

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
		c.kill(errKilled) // under s.mu, so that launchNextRun can't start another run
	}
	s.mu.Unlock()
	switch {
	case err != nil:
	case c == nil && k.id == "": // a call without an ID is forgotten once it has ended
	case c == nil:
		err = errNoCall(k)
	case c.service && signal == unix.SIGKILL:
		err = c.killAndDisable()
	case signal == unix.SIGKILL:
		c.signal(signal)
	default:
		if err = c.waitForProcess(ctx); err == nil && c.isNewSignal(request.GetRequestId()) {
			c.signal(signal)
		}
	}
	return &pb.SignalResponse{}, err
}

// isNewSignal reports whether a request for a signal is not a repeat, as after a lost connection.
func (c *call) isNewSignal(requestID string) bool {
	const maxRemembered = 64
	requestID = strings.Clone(requestID[:min(len(requestID), maxRequestID)])
	c.mu.Lock()
	defer c.mu.Unlock()
	if requestID != "" && slices.Contains(c.signalRequests, requestID) {
		return false
	}
	c.signalRequests = append(c.signalRequests[max(0, len(c.signalRequests)+1-maxRemembered):], requestID)
	return true
}

// waitForProcess waits until a starting call has a process to signal, or has ended. It fails for a queued
// turn.
func (c *call) waitForProcess(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.waitLocked(ctx, func() bool { return c.process != nil || c.exited || c.queued })
	if c.queued {
		return errkind.Invalid.Errorf(
			"the turn %q is queued behind another, so it can't be signalled yet; kill it to withdraw its message", c.key.id)
	}
	return err
}

// signal sends SIGKILL to every process of the call. Any other signal goes to the terminal's foreground job
// if there is one, and otherwise to the main process's group.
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

// interrupt marks a running call as interrupted by cause. A call with a terminal also gets SIGHUP, since
// interactive shells ignore SIGTERM.
func (c *call) interrupt(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exited {
		return
	}
	c.interruptCause = cause
	if c.terminal != nil {
		c.process.Signal(unix.SIGHUP)
	}
}
