//go:build linux

package calls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/harness"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A turn is a call that gives the harness one message. Its output is copied from the harness's.
type turn struct {
	*call

	stopping context.Context         // ends when the turn is killed or interrupted
	stop     context.CancelCauseFunc // ends stopping

	// The call's mutex guards these.
	deliveredTo *harnessRun // set while a harness has the message
	messageEnd  int64       // the offset at which the message ends in that harness's input
	inputs      []inputLine // wait to be given to the harness
}

func newTurn(c *call) *turn {
	t := &turn{call: c}
	t.stopping, t.stop = context.WithCancelCause(c.ctx)
	return t
}

// run is call.run for a turn. The ready channel is closed when all earlier turns have ended.
func (t *turn) run(command *pb.Command, ready <-chan struct{}) {
	t.finish(t.resultOf(command, ready))
	t.update(func() { t.processesGone = true })
	t.server.forgetIfDone(t.call)
}

// resultOf records the turn, delivers its message when the harness is free, and returns its result.
func (t *turn) resultOf(command *pb.Command, ready <-chan struct{}) *pb.Result {
	if err := t.recordStart(command); err != nil {
		return t.notStartedResult(err)
	}
	t.waitInQueue(ready)
	if t.stopping.Err() == nil {
		t.changes = t.server.checkpoints.Begin(t.record)
	}
	began := time.Now()
	var result *pb.Result
	for result == nil {
		run, ok := t.server.harness.Current(t.stopping)
		err := context.Cause(t.stopping)
		if !ok || err != nil {
			return t.notStartedResult(cmp.Or(err, tenantns.ErrStopped))
		}
		if result, err = t.deliver(run, command.GetMessage()); err != nil {
			return t.notStartedResult(err)
		}
	}
	// The result may be a copy of the harness's own, whose figures cover more than this turn.
	t.mu.Lock()
	defer t.mu.Unlock()
	result.WallTime = durationpb.New(time.Since(began))
	result.CpuTime = nil
	result.PeakMemory = 0
	result.StdoutBytes, result.StderrBytes = t.out.end-t.out.stderrBytes, t.out.stderrBytes
	return result
}

// waitInQueue tells the clients that the message has been accepted. It then waits until the earlier turns
// have ended, or this turn is stopped.
func (t *turn) waitInQueue(ready <-chan struct{}) {
	defer t.update(func() { t.started, t.queued = true, false })
	select {
	case <-ready:
		return
	default:
	}
	t.update(func() { t.started, t.queued = true, true })
	select {
	case <-ready:
	case <-t.stopping.Done():
	}
}

// deliver sends the message to a run of the harness, and returns when the turn has ended.
//
// A harness may exit after an earlier turn without reading any of this message. Then deliver returns
// neither a result nor an error, and the caller should try the next run.
func (t *turn) deliver(run *harnessRun, message string) (*pb.Result, error) {
	stopKilling := context.AfterFunc(t.ctx, run.killAll)
	defer func() {
		if !stopKilling() {
			run.killAll() // AfterFunc may not have done so yet, and the next turn must not use this run
		}
	}()
	run.wait(t.stopping, func() bool { return run.started || run.result != nil })
	client := run.attach(&pb.Start{Token: []byte(t.key.id)})
	defer run.disconnect(client)
	defer run.detach(client)
	offset, messageOffset, err := t.giveMessage(run, message)
	if err != nil {
		return nil, err
	}

	stopFeeding := t.startFeeding(run)
	done := t.copyOutput(run, client, &offset)
	stopFeeding()

	t.mu.Lock()
	defer t.mu.Unlock()
	run.mu.Lock()
	defer run.mu.Unlock()
	t.process, t.deliveredTo = nil, nil // a late signal or interrupt must not reach the next turn
	run.inTurn, run.logged = false, offset
	run.logOutput()
	switch unread := messageOffset > 0 && run.in.bytesRead <= messageOffset; {
	case t.wasInterrupted() && t.ctx.Err() == nil:
		return interruptedResult(run.interrupt != nil && run.interrupt.forced), nil
	case done != nil:
		if !run.exited {
			t.server.reports.Clear("")
		}
		return &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED, ExitCode: int32(min(len(done.Error), 1))}, nil
	case unread && t.ctx.Err() == nil:
		return nil, nil
	}
	return proto.CloneOf(run.result), nil
}

// giveMessage queues the message for the harness, unless the turn has been stopped. It returns where the turn starts
// in the harness's output and input. For a harness that could not start, it queues nothing, and the turn gets that result.
func (t *turn) giveMessage(run *harnessRun, message string) (outputOffset, inputOffset int64, _ error) {
	run.mu.Lock()
	process := run.process
	run.mu.Unlock()
	if process != nil && t.stopping.Err() == nil {
		if err := t.server.records.MarkHarnessMessaged(); err != nil {
			return 0, 0, err
		}
		// A harness that has just exited can't be isolated, and the turn goes on to its next run.
		if err := run.isolateTurn(process); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH) {
			return 0, 0, fmt.Errorf("give the turn a cgroup: %w", err)
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if err := context.Cause(t.stopping); err != nil {
		return 0, 0, err
	}
	run.update(func() {
		run.flushLog()
		run.inTurn = true
		outputOffset, inputOffset = run.out.end, run.in.bytesReceived
		if process != nil {
			if run.interrupt != nil && run.interrupt.nextMessage == 0 {
				run.interrupt.nextMessage = inputOffset
			}
			run.in.push(harness.Message(t.key.id, message))
			t.process, t.deliveredTo, t.messageEnd = process, run, run.in.bytesReceived
		}
	})
	t.changed.Broadcast()
	return outputOffset, inputOffset, nil
}

// copyOutput copies the harness's output from *offset on to the turn, and advances the offset. It returns at the
// done line, or returns nil if the harness ends first.
func (t *turn) copyOutput(run *harnessRun, client *client, offset *int64) *harness.Done {
	scanner := harness.Scanner{ID: t.key.id}
	for run.waitForOutput(client, *offset) {
		data, stderr := run.outputAt(offset)
		var done *harness.Done
		if !stderr {
			data, done = scanner.Scan(data)
		}
		t.emit(run, data, stderr)
		if done != nil {
			run.update(func() { run.stdoutLog.Add(done.Rest) })
			t.copyLastStderr(run, offset)
			if done.Error != "" {
				t.emit(run, []byte(done.Error+"\n"), true)
			}
			return done
		}
	}
	t.emit(run, scanner.Held(), false)
	return nil
}

// copyLastStderr adds the harness's stderr from *offset on to the turn, and logs its stdout. Stderr has a pipe of its own,
// so bytes that were written before the done line may come after that line in the output, or still be in the pipe.
func (t *turn) copyLastStderr(run *harnessRun, offset *int64) {
	run.collectBacklog(run.process.Stderr, true)
	run.mu.Lock()
	end := run.out.end
	run.mu.Unlock()
	for *offset < end {
		if data, stderr := run.outputAt(offset); stderr {
			t.emit(run, data, true)
		} else {
			run.update(func() { run.stdoutLog.Add(data) })
		}
	}
}

// emit adds data to the turn's output. If a client is behind, emit waits for it, unless the harness has ended.
func (t *turn) emit(run *harnessRun, data []byte, stderr bool) {
	if len(data) == 0 {
		return
	}
	t.wait(run.ended, func() bool { return !t.out.full() })
	buffer := bulk.Pool.Get(len(data))
	copy(*buffer, data)
	t.update(func() {
		t.out.add(buffer, stderr)
		t.trimOutput()
	})
}
