//go:build linux

package calls

import (
	"bytes"
	"context"

	"github.com/waxvm/waxvm/guest/internal/harness"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A harnessRun is one run of the harness's program. It is a service without an ID, and each turn attaches
// to it as a client. It implements harness.Run.
type harnessRun struct{ *call }

// isHarness reports whether the call is a run of the harness.
func (c *call) isHarness() bool { return c.key.harness }

// StartHarness keeps the session's harness running until Interrupt.
func (s *Server) StartHarness(program [][]byte, settings *pb.Defaults) {
	s.harness = harness.Supervise(func() (harnessRun, bool) { return s.launchHarness(program, settings) }, s.shutdownBegan)
}

// launchHarness starts a run of the harness. It returns false if a shutdown has begun.
func (s *Server) launchHarness(program [][]byte, settings *pb.Defaults) (harnessRun, bool) {
	// If the records can't be read, resuming is safer. A new start would discard what the harness has saved.
	messaged, err := s.records.HarnessHasMessages()
	resume := messaged || err != nil

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutdownErr != nil {
		return harnessRun{}, false
	}
	command := &pb.Command{
		Args: harness.Args(program, resume), Env: settings.GetEnv(), User: settings.GetUser(), Dir: settings.GetDir(),
		Stdin: true, Service: true,
	}
	return harnessRun{s.launch(newCall(s, key{harness: true}), command)}, true
}

func (r harnessRun) Wait() { r.wait(context.Background(), func() bool { return r.result != nil }) }
func (r harnessRun) Kill() { r.kill(errKilled) }

// Usable is true for a run that has neither exited nor been killed. It is also true for a run that could
// not start. The next run would fail in the same way, so the turn should report the failure.
func (r harnessRun) Usable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.exited && r.ctx.Err() == nil || r.result.GetOutcome() == pb.Outcome_OUTCOME_NOT_STARTED
}

// outputAt returns a copy of the run's output at *offset, and advances the offset past it.
// The offset must be before the end of the output.
func (r harnessRun) outputAt(offset *int64) (data []byte, stderr bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	output, pooled, _ := r.out.next(offset) // only reading a log can fail, and a harness has none
	if pooled == nil {
		return output.GetData(), output.GetStderr()
	}
	defer pooled.Free()
	return bytes.Clone(pooled.ReadOnlyData()), output.GetStderr()
}

// waitForOutput acknowledges the output before offset on behalf of a client, and waits for more.
// It returns false if the run has ended without any more.
func (r harnessRun) waitForOutput(client *client, offset int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	client.consumed = offset
	r.trimOutput()
	r.changed.Broadcast()
	_ = r.waitLocked(context.Background(), func() bool { return offset < r.out.end || r.result != nil })
	return offset < r.out.end
}
