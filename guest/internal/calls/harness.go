//go:build linux

package calls

import (
	"bytes"
	"context"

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
	gone     context.Context    // ends when the harness is killed, or has exited
	markGone context.CancelFunc // ends gone

	inTurn    bool  // a turn is reading the output, which otherwise goes to the activity log
	logged    int64 // the output before this offset has gone to a turn or to the log
	stdoutLog reports.Lines
	stderrLog reports.Lines

	hadTurn     bool         // a turn has begun in this run
	turnGroup   cgroup.Group // holds what the harness has started since its latest turn began; empty in its first turn
	interrupted bool         // the latest turn to be interrupted is in this run, and no later turn has ended
	doomed      bool         // the harness is being killed for ignoring an interrupt
}

func newHarnessRun(s *Server) *harnessRun {
	log := reports.Lines{Outbox: s.reports, Prefix: "harness: "}
	run := &harnessRun{call: newCall(s, key{harness: true}), stdoutLog: log, stderrLog: log}
	run.gone, run.markGone = context.WithCancel(run.ctx)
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
	interrupted := r.interrupted
	r.mu.Unlock()
	if interrupted {
		r.killTurn()
	} else {
		r.killAll()
	}
}

// killAll kills the harness and every process that it has started.
func (r *harnessRun) killAll() { r.kill(errKilled) }

// killTurn kills the harness, and the processes that it has started during its latest turn.
func (r *harnessRun) killTurn() {
	r.markGone()
	r.mu.Lock()
	group := r.turnGroup
	r.mu.Unlock()
	if group == "" {
		r.killAll()
	} else {
		group.Kill()
	}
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
	return !r.exited && !r.doomed && r.ctx.Err() == nil || r.result.GetOutcome() == pb.Outcome_OUTCOME_NOT_STARTED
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
