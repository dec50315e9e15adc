//go:build linux

package calls

import (
	"cmp"
	"context"
	"os"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/harness"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// runTurn is call.run for a turn. The ready channel is closed when all earlier turns have ended.
func (c *call) runTurn(command *pb.Command, ready <-chan struct{}) {
	c.finish(c.turnResult(command, ready))
	c.update(func() { c.processesGone = true })
	c.server.forgetIfDone(c)
}

// turnResult records a turn, delivers its message when the harness is free, and returns its result.
func (c *call) turnResult(command *pb.Command, ready <-chan struct{}) *pb.Result {
	if err := c.recordStart(command); err != nil {
		return c.notStartedResult(err)
	}
	c.waitInQueue(ready)
	began := time.Now()
	var result *pb.Result
	for result == nil {
		run, ok := c.server.harness.Current(c.ctx)
		err := context.Cause(c.ctx)
		if !ok || err != nil {
			return c.notStartedResult(cmp.Or(err, tenantns.ErrStopped))
		}
		if result, err = c.deliver(run, command.GetMessage()); err != nil {
			return c.notStartedResult(err)
		}
	}
	// The result may be a copy of the harness's own, whose figures cover more than this turn.
	c.mu.Lock()
	defer c.mu.Unlock()
	result.WallTime = durationpb.New(time.Since(began))
	result.CpuTime = nil
	result.PeakMemory = 0
	result.StdoutBytes, result.StderrBytes = c.out.end-c.out.stderrBytes, c.out.stderrBytes
	return result
}

// waitInQueue tells the clients that the message has been accepted. It then waits until the earlier turns
// have ended, or this turn is killed.
func (c *call) waitInQueue(ready <-chan struct{}) {
	defer c.update(func() { c.started, c.queued = true, false })
	select {
	case <-ready:
		return
	default:
	}
	c.update(func() { c.started, c.queued = true, true })
	select {
	case <-ready:
	case <-c.ctx.Done():
	}
}

// deliver sends the message to a run of the harness. It copies the harness's output to the turn until the
// done line, or until the harness exits.
//
// A harness may exit after an earlier turn without reading any of this message. Then deliver returns
// neither a result nor an error, and the caller should try the next run.
func (c *call) deliver(run harnessRun, message string) (*pb.Result, error) {
	// The only way to stop a turn is to kill the harness, which is then restarted.
	stopKilling := context.AfterFunc(c.ctx, run.Kill)
	defer func() {
		c.update(func() { c.process = nil }) // a late signal for this turn must not reach the next turn
		if !stopKilling() {
			run.Kill() // AfterFunc may not have done so yet, and the next turn must not use this run
		}
	}()
	run.wait(context.Background(), func() bool { return run.started || run.result != nil })
	run.mu.Lock()
	process := run.process // nil if the harness could not start
	offset := run.out.end
	messageOffset := run.in.bytesReceived
	run.mu.Unlock()
	client := run.attach(&pb.Start{Token: []byte(c.key.id), Offset: offset})
	defer run.disconnect(client)
	defer run.detach(client)
	if process != nil {
		if err := c.server.records.MarkHarnessMessaged(); err != nil {
			return nil, err
		}
		line := harness.Message(c.key.id, message)
		run.update(func() { run.in.push(line) })
		c.update(func() { c.process = process })
	}

	scanner := harness.Scanner{ID: c.key.id}
	for run.waitForOutput(client, offset) {
		data, stderr := run.outputAt(&offset)
		done := false
		if !stderr {
			data, done = scanner.Scan(data)
		}
		c.emit(run, data, stderr)
		if done {
			c.emitLastStderr(run, process.Stderr, offset)
			return &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED}, nil
		}
	}

	// The harness has ended without a done line.
	run.mu.Lock()
	result := proto.CloneOf(run.result)
	unread := messageOffset > 0 && run.in.bytesRead <= messageOffset
	run.mu.Unlock()
	c.emit(run, scanner.Held(), false)
	if unread && c.ctx.Err() == nil {
		return nil, nil
	}
	return result, nil
}

// emitLastStderr adds the harness's stderr from offset on to the turn. Stderr has a pipe of its own, so bytes
// that were written before the done line may come after that line in the output, or still be in the pipe.
func (c *call) emitLastStderr(run harnessRun, pipe *os.File, offset int64) {
	run.collectBacklog(pipe, true)
	run.mu.Lock()
	end := run.out.end
	run.mu.Unlock()
	for offset < end {
		if data, stderr := run.outputAt(&offset); stderr {
			c.emit(run, data, true)
		}
	}
}

// emit adds data to the turn's output. If a client is behind, emit waits for it, unless the harness has
// been killed or has ended.
func (c *call) emit(run harnessRun, data []byte, stderr bool) {
	if len(data) == 0 {
		return
	}
	c.wait(run.ctx, func() bool { return !c.out.full() })
	buffer := bulk.Pool.Get(len(data))
	copy(*buffer, data)
	c.update(func() {
		c.out.add(buffer, stderr)
		c.trimOutput()
	})
}
