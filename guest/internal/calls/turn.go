//go:build linux

package calls

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// queue gives a turn the next place in line. The caller holds the server's lock.
func (h *harness) queue(c *call, command *pb.Command) {
	before, ended := h.lastTurn, make(chan struct{})
	h.lastTurn = ended
	go func() {
		defer close(ended)
		c.finish(c.takeTurn(command, before))
		c.update(func() { c.released = true })
		c.server.forgetIfDone(c)
		<-before // a turn that is killed while it waits must not let the next jump the line
	}()
}

// takeTurn puts a message on record, delivers it once the turn before has ended, and returns the turn's result.
func (c *call) takeTurn(command *pb.Command, before <-chan struct{}) *pb.Result {
	if err := c.begin(command); err != nil {
		return c.notStarted(err)
	}
	c.awaitTurn(before)
	var (
		result *pb.Result
		began  = time.Now()
	)
	for result == nil {
		run := c.server.harness.current(c.life)
		err := context.Cause(c.life)
		if run == nil || err != nil {
			return c.notStarted(cmp.Or(err, tenantns.ErrStopped))
		}
		if result, err = c.converse(run, command.GetMessage()); err != nil {
			return c.notStarted(err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	result.WallTime, result.CpuTime, result.PeakMemory = durationpb.New(time.Since(began)), nil, 0
	result.StdoutBytes, result.StderrBytes = c.out.end-c.out.stderrBytes, c.out.stderrBytes
	return result
}

// awaitTurn tells the clients that the message has been accepted, and waits for the turn before to end.
func (c *call) awaitTurn(before <-chan struct{}) {
	defer c.update(func() { c.started, c.queued = true, false })
	select {
	case <-before:
		return
	default:
	}
	c.update(func() { c.started, c.queued = true, true })
	select {
	case <-before:
	case <-c.life.Done():
	}
}

// converse sends a run of the harness the message, and copies its output until it is done or has exited.
// It returns no result if the run ended after an earlier turn, without reading any of this one.
func (c *call) converse(run *call, message string) (*pb.Result, error) {
	// The only way to stop a turn is to kill the harness, which is then started again.
	stopKilling := context.AfterFunc(c.life, func() { run.kill(errKilled) })
	defer func() {
		c.update(func() { c.process = nil }) // a signal to a turn that is over must not reach the next
		if !stopKilling() {
			run.kill(errKilled) // now, so that the next turn can't take this run for a live one
		}
	}()
	run.waitUntil(context.Background(), func() bool { return run.started || run.result != nil })
	line, err := json.Marshal(struct {
		ID   string `json:"id"`
		Text string `json:"text"`
	}{c.key.id, message})
	run.mu.Lock()
	offset, process, lineStart := run.out.end, run.process, run.in.received
	run.mu.Unlock()
	client := run.attach(&pb.Start{Token: []byte(c.key.id), Offset: offset})
	defer run.disconnect(client)
	defer run.detach(client)
	if err == nil && process != nil {
		err = c.server.records.NoteMessage()
	}
	if err != nil {
		return nil, err
	}
	if process != nil { // or else nothing would ever take it
		run.update(func() { run.in.push(append(line, '\n')) })
		c.update(func() { c.process = process })
	}

	for scanner := (turnScanner{id: c.key.id}); ; {
		run.mu.Lock()
		client.consumed = offset
		run.trim()
		run.changed.Broadcast()
		_ = run.await(context.Background(), func() bool { return offset < run.out.end || run.result != nil })
		if offset == run.out.end {
			result, unread := proto.CloneOf(run.result), lineStart > 0 && run.in.read <= lineStart
			run.mu.Unlock()
			if c.emit(run, scanner.held, false); unread && c.life.Err() == nil {
				return nil, nil
			}
			return result, nil
		}
		run.mu.Unlock()

		data, stderr := run.outputAt(&offset)
		done := false
		if !stderr {
			data, done = scanner.scan(data)
		}
		if c.emit(run, data, stderr); done {
			c.emitLastStderr(run, process.Stderr, offset)
			return &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED}, nil
		}
	}
}

// emitLastStderr adds to a turn the harness's stderr from an offset on. It has a pipe of its own,
// so what was written to it before the done line may be read after that line, or not have been read yet.
func (c *call) emitLastStderr(run *call, pipe *os.File, offset int64) {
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

// outputAt returns a copy of the harness's output from an offset before its end, and moves the offset past it.
func (c *call) outputAt(offset *int64) (data []byte, stderr bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	output, loan, _ := c.out.next(offset) // only a log can fail, and a harness has none
	if loan == nil {
		return output.GetData(), output.GetStderr()
	}
	defer loan.Free()
	return bytes.Clone(loan.ReadOnlyData()), output.GetStderr()
}

// emit adds to a turn's output. It waits for a client that is behind, unless the harness has ended.
func (c *call) emit(run *call, data []byte, stderr bool) {
	if len(data) == 0 {
		return
	}
	c.waitUntil(run.life, func() bool { return !c.out.full() })
	buffer := bulk.Pool.Get(len(data))
	copy(*buffer, data)
	c.update(func() {
		c.out.add(buffer, stderr)
		c.trim()
	})
}

// maxDoneLine is the length past which a line is not the one that ends a turn.
const maxDoneLine = 64 << 10

// A turnScanner finds the line that ends a turn. It holds back only a line that starts as JSON does.
type turnScanner struct {
	id      string
	held    []byte
	passing bool // in the middle of a line that is not held
}

// scan takes more stdout, and returns what of it belongs to the turn.
func (s *turnScanner) scan(data []byte) (output []byte, done bool) {
	for part := range bytes.Lines(data) {
		ended := part[len(part)-1] == '\n'
		s.held = append(s.held, part...)
		candidate := !s.passing && s.held[0] == '{' && len(s.held) <= maxDoneLine
		if candidate && !ended {
			break
		}
		if candidate && s.isDone(s.held) {
			return output, true
		}
		output, s.held, s.passing = append(output, s.held...), s.held[:0], !ended
	}
	return output, false
}

func (s *turnScanner) isDone(line []byte) bool {
	var event struct{ Type, ID string }
	return bytes.Contains(line, []byte("done")) && json.Unmarshal(line, &event) == nil && event.Type == "done" && event.ID == s.id
}
