//go:build linux

package calls

import (
	"bytes"
	"context"
	"time"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/harness"
	"github.com/waxvm/waxvm/guest/internal/reports"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A harnessRun is one run of the harness's program. It is a service without an ID, and each turn attaches
// to it as a client. It implements harness.Run. The call's mutex guards the fields that change.
type harnessRun struct {
	*call
	ended     context.Context    // ends when the harness is being killed, or has exited
	markEnded context.CancelFunc // ends ended

	inTurn    bool  // a turn is reading the output, which otherwise goes to the activity log
	logged    int64 // the output before this offset has gone to a turn or to the log
	stdoutLog reports.Lines
	stderrLog reports.Lines

	hadTurn   bool          // a turn has begun in this run
	turnGroup cgroup.Group  // holds what the harness has started since its latest turn began; empty in its first turn
	interrupt *interruption // of the latest turn that was interrupted, or nil
}

// An interruption is what a run of the harness remembers of a turn that was interrupted.
type interruption struct {
	turnGroup   cgroup.Group // as in harnessRun, during that turn
	nextMessage int64        // the offset of the next turn's message in the harness's input, or zero if there is none yet
	forced      bool         // the harness did not stop in time, and is being killed
}

func newHarnessRun(s *Server) *harnessRun {
	log := reports.Lines{Outbox: s.reports, Prefix: "harness: "}
	run := &harnessRun{call: newCall(s, key{harness: true}), stdoutLog: log, stderrLog: log}
	run.ended, run.markEnded = context.WithCancel(run.ctx)
	run.harness = run
	return run
}

// isHarness reports whether the call is a run of the harness.
func (c *call) isHarness() bool { return c.key.harness }

// StartHarness keeps the session's harness running until BeginShutdown.
func (s *Server) StartHarness(program [][]byte, settings *pb.Defaults) {
	s.harness = harness.Supervise(func() (*harnessRun, bool) { return s.launchHarness(program, settings) }, s.shutdownBegan)
}

// launchHarness starts a run of the harness. It returns false if a shutdown has begun.
func (s *Server) launchHarness(program [][]byte, settings *pb.Defaults) (*harnessRun, bool) {
	s.undoing.RLock()
	defer s.undoing.RUnlock()
	// If the records can't be read, resuming is safer. A new start would discard what the harness has saved.
	messaged, err := s.records.HarnessHasMessages()
	resume := messaged || err != nil

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutdownErr != nil {
		return nil, false
	}
	command := &pb.Command{
		Args: harness.Args(program, resume), Env: settings.GetEnv(), User: settings.GetUser(), Dir: settings.GetDir(),
		Stdin: true, Service: true,
	}
	run := newHarnessRun(s)
	s.launch(run.call, command)
	return run, true
}

func (r *harnessRun) Wait() { r.wait(context.Background(), func() bool { return r.result != nil }) }

// CleanUp kills all that the harness has left running. After an interrupt, it spares what earlier turns had left.
func (r *harnessRun) CleanUp() {
	r.mu.Lock()
	interrupted := r.endedByInterrupt()
	r.mu.Unlock()
	if interrupted {
		r.killInterruptedTurn()
	} else {
		r.killAll()
	}
}

// killAll kills the harness and every process that it has started.
func (r *harnessRun) killAll() { r.kill(errKilled) }

// endedByInterrupt reports whether a harness that has exited was interrupted, and has read no message since.
// The caller holds r.mu.
func (r *harnessRun) endedByInterrupt() bool {
	return r.interrupt != nil && (r.interrupt.nextMessage == 0 || r.in.bytesRead <= r.interrupt.nextMessage)
}

// killInterruptedTurn kills the harness, and the processes that it started during the turn that was interrupted.
func (r *harnessRun) killInterruptedTurn() {
	r.markEnded()
	r.mu.Lock()
	group := r.interrupt.turnGroup
	r.mu.Unlock()
	if group == "" {
		r.killAll()
	} else {
		r.process.KillGroup(group)
	}
}

// waitUntilRead waits until the harness has read its input up to an offset. It returns false if ctx ends first,
// or if the harness has exited. A pipe has no event for being read, so waitUntilRead polls.
func (r *harnessRun) waitUntilRead(ctx context.Context, offset int64) bool {
	stdin, err := r.process.Stdin.SyscallConn()
	for delay := time.Millisecond; err == nil; delay = min(2*delay, 100*time.Millisecond) {
		r.mu.Lock()
		read := r.in.bytesFed
		r.mu.Unlock()
		err = stdin.Control(func(fd uintptr) { read -= int64(r.backlog(int(fd))) })
		if err == nil && read >= offset {
			return true
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return false
		}
	}
	return false
}

// isolateTurn separates what the harness starts from now on from what its earlier turns have left running.
func (r *harnessRun) isolateTurn(process *tenantns.Process) error {
	r.mu.Lock()
	isFirst := !r.hadTurn
	r.hadTurn = true
	r.mu.Unlock()
	if isFirst {
		return nil
	}
	group, err := process.Isolate()
	if err == nil {
		r.update(func() { r.turnGroup = group })
	}
	return err
}

// Usable is true for a run that has neither exited nor been killed. It is also true for a run that could
// not start. The next run would fail in the same way, so the turn should report the failure.
func (r *harnessRun) Usable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.exited && r.ended.Err() == nil || r.result.GetOutcome() == pb.Outcome_OUTCOME_NOT_STARTED
}

// outputAt returns a copy of the run's output at *offset, and advances the offset past it.
// The offset must be before the end of the output.
func (r *harnessRun) outputAt(offset *int64) (data []byte, stderr bool) {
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
func (r *harnessRun) waitForOutput(client *client, offset int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	client.consumed = offset
	r.trimOutput()
	r.changed.Broadcast()
	_ = r.waitLocked(context.Background(), func() bool { return offset < r.out.end || r.result != nil })
	return offset < r.out.end
}

// logOutput adds new output to the activity log, unless a turn is reading it. The caller holds r.mu.
func (r *harnessRun) logOutput() {
	if r.inTurn {
		return
	}
	for _, chunk := range r.out.window {
		if chunk.end() <= r.logged {
			continue
		}
		log := &r.stdoutLog
		if chunk.stderr {
			log = &r.stderrLog
		}
		log.Add(chunk.data[max(r.logged-chunk.offset, 0):])
	}
	r.logged = r.out.end
}

// flushLog logs the lines that the harness has not finished. The caller holds r.mu.
func (r *harnessRun) flushLog() {
	r.stdoutLog.Flush()
	r.stderrLog.Flush()
}
