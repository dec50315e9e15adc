//go:build linux

package calls

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/guest/internal/checkpoints"
	"github.com/waxvm/waxvm/guest/internal/pty"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/shell"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// These are the reasons for which the init kills a call, apart from a shutdown.
var (
	errKilled   = errors.New("killed")
	errTimedOut = errors.New("timed out")
)

// A call is a process tree, its input and output, and the clients that are attached to it.
type call struct {
	server *Server
	key    key
	ctx    context.Context         // when it ends, every process of the call is killed
	kill   context.CancelCauseFunc // ends ctx

	// These are set only for a call with an ID.
	fingerprint records.Fingerprint
	command     *pb.Command // nil unless the call was launched in this boot and has no result yet; guarded by mu
	record      *records.Record
	serial      atomic.Uint64 // the record's number, or zero until the call has been recorded

	// These are set only for a service.
	service             bool
	disableIfStartFails bool          // a client started this run, so a failed start removes the service from later boots
	replaces            *call         // the previous run, which is killed before this run starts
	restarts            int           // how many runs in a row the init has restarted
	restartDelay        time.Duration // how long the init waited before this run
	recordedRuns        []uint64      // the serials of the earlier runs in this boot that are still on record
	restartable         bool          // the service is started again whenever it exits
	port                uint16        // where the service listens, or zero

	changes *checkpoints.Call // nil for a service, and until the call is about to run
	turn    *turn             // nil unless the call is a turn of this boot
	harness *harnessRun       // nil unless the call is a run of the harness

	shell        *shell.Call     // nil unless the call runs in a named shell
	egressDenied func() []string // lists the egress that has been refused since the call started
	timeoutTimer *time.Timer     // nil if the call has no timeout
	readMu       sync.Mutex      // held from a read of the process's output until the bytes are in out
	outputEnded  bool            // all later output is discarded; guarded by readMu

	mu        sync.Mutex
	changed   sync.Cond         // broadcast when a field below changes
	process   *tenantns.Process // nil before the start; for a turn, the harness while it has the message
	pid       int32             // the main process's ID as the tenant sees it, or zero
	terminal  *pty.Terminal     // nil unless the call has one
	hangsUp   bool              // the process has started, and outlives its client; see abandon
	in        input
	out       output
	lastWords []byte             // the end of a service's output
	clients   map[string]*client // by token
	streams   int                // how many Run and Follow streams are open

	// These follow the call's progress, in order. A call that fails to start skips started.
	started       bool       // the program is running, or the turn has been accepted
	exited        bool       // the main process is gone
	result        *pb.Result // set once all output is in out
	processesGone bool       // background processes are gone too

	queued         bool  // the call is a turn that is waiting for earlier turns
	interruptCause error // set if the call was running when a shutdown began
	clientExpired  bool  // the call has no ID, and its client did not reconnect in time

	signalRequests []string // the IDs of the latest requests to signal the call; guarded by mu
}

func newCall(s *Server, k key) *call {
	c := &call{server: s, key: k, clients: map[string]*client{}}
	c.ctx, c.kill = context.WithCancelCause(context.Background())
	c.changed.L = &c.mu
	return c
}

// wasKilled reports whether a client has killed the call.
func (c *call) wasKilled() bool { return errors.Is(context.Cause(c.ctx), errKilled) }

// update calls change with c.mu held, and wakes every goroutine that is waiting on the call.
func (c *call) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

// waitLocked waits until ready returns true, or ctx ends. The caller holds c.mu.
func (c *call) waitLocked(ctx context.Context, ready func() bool) error {
	for !ready() {
		if err := c.waitForChange(ctx); err != nil {
			return err
		}
	}
	return nil
}

// waitForChange releases c.mu, waits until the call changes or ctx ends, and locks c.mu again. It fails only
// if ctx had already ended, so the caller sees the call's latest state before it gives up.
func (c *call) waitForChange(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	stopWaking := context.AfterFunc(ctx, func() { c.update(func() {}) })
	defer stopWaking()
	c.changed.Wait()
	return nil
}

// wait is waitLocked for a caller that does not hold c.mu.
func (c *call) wait(ctx context.Context, ready func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.waitLocked(ctx, ready)
}

// run starts the call's program, publishes its result, and returns when its last process has exited.
func (c *call) run(command *pb.Command) {
	defer c.server.forgetIfDone(c)
	defer c.update(func() { c.processesGone = true })
	timeout := command.GetTimeout().AsDuration()
	if timeout == 0 && !c.service {
		timeout = time.Duration(c.server.defaultTimeout.Load())
	}
	if timeout > 0 {
		c.timeoutTimer = time.AfterFunc(timeout, func() { c.kill(errTimedOut) })
		defer c.timeoutTimer.Stop()
	}
	process, err := c.start(command)
	if err != nil {
		if c.shell != nil {
			err = c.shell.StartFailed(err)
		}
		if c.disableIfStartFails {
			_ = c.disableAtBoot() // if this fails, the service was not recorded either
		}
		c.finish(c.notStartedResult(err))
		switch {
		case c.disableIfStartFails:
		case c.restartable:
			c.restart(command, 0)
		case errors.Is(err, tenantns.ErrInterrupted):
			c.rerunIfService(command)
		}
		return
	}
	stopKilling := context.AfterFunc(c.ctx, process.Kill)
	stopWatching := c.watchRecovery()
	result := c.supervise(process)
	stopWatching()
	if c.shell != nil {
		result.ShellWarning = c.shell.Save(process.Env)
	}
	c.finish(result)
	switch {
	case c.restartable:
		c.restart(command, result.GetWallTime().AsDuration())
	case result.GetOutcome() == pb.Outcome_OUTCOME_INTERRUPTED:
		c.rerunIfService(command)
	}
	// Background processes can keep this waiting for the rest of the boot. Until they are gone, c.kill must
	// still kill them.
	process.WaitEmptyAndRelease()
	stopKilling()
}

// rerunIfService starts a service again after an interruption, unless that has happened too often.
func (c *call) rerunIfService(command *pb.Command) {
	if c.service && !c.isHarness() && c.restarts < maxRestarts {
		c.server.launchNextRun(c, command, 0)
	}
}

// start records the call, and starts its program in the tenant's namespaces.
func (c *call) start(command *pb.Command) (_ *tenantns.Process, err error) {
	if c.replaces != nil {
		c.replaces.killAndWait()
		c.replaces = nil
		c.server.reports.Clear(c.key.id)
	}
	if err := c.recordStart(command); err != nil {
		return nil, err
	}
	if !c.service {
		c.changes = c.server.checkpoints.Begin(c.record)
	}
	exec := wire.Exec{
		Args:        rpc.Strings(command.GetArgs()),
		Env:         rpc.Strings(command.GetEnv()),
		User:        string(command.GetUser()),
		EmptyStdin:  !command.GetStdin(),
		MergeStderr: command.GetMergeStderr(),
	}
	if dir := command.GetDir(); len(dir) > 0 {
		exec.Dirs = append(exec.Dirs, string(dir))
		exec.MakeDir = c.isHarness()
	}
	start := c.server.namespaces.Exec
	if name := command.GetShell(); name != "" {
		if c.shell, err = c.server.shells.Prepare(name, &exec); err != nil {
			return nil, err
		}
		start = c.shell.Start
	}
	var terminal *pty.Terminal
	if size := command.GetTerminal(); size != nil {
		if terminal, err = pty.Open(); err != nil {
			return nil, err
		}
		resize(terminal, size)
		exec.Terminal = terminal.Path
		exec.Env = append([]string{"TERM=xterm-256color"}, exec.Env...)
	}
	process, err := start(c.ctx, exec)
	if err != nil {
		if terminal != nil {
			terminal.Close()
		}
		return nil, err
	}
	c.update(func() {
		c.started = true
		c.process, c.pid, c.terminal = process, process.TenantPID, terminal
		c.hangsUp = command.GetHangUp()
	})
	return process, nil
}

// supervise copies the process's input and output until the main process exits, and returns the result.
func (c *call) supervise(process *tenantns.Process) *pb.Result {
	began := time.Now()
	stdin, outputs := process.Stdin, []*os.File{process.Stdout, process.Stderr}
	if c.terminal != nil {
		stdin, outputs = c.terminal.File, []*os.File{c.terminal.File}
	}
	for i, file := range outputs {
		if file != nil {
			goReused(func() { c.pumpOutput(file, i == 1) })
		}
	}
	var feeding sync.WaitGroup
	if stdin != nil {
		feeding.Go(func() { c.feedInput(stdin) })
	}

	exit := process.Wait()
	if c.timeoutTimer != nil {
		c.timeoutTimer.Stop() // background processes have no time limit
	}
	wallTime := time.Since(began)
	killCause := context.Cause(c.ctx)
	if killCause != nil {
		process.Kill() // wait for the other processes, so that their ports and locks are free
	}
	c.endOutput(outputs)
	_ = stdin.SetWriteDeadline(began) // background processes may keep stdin open, and not read it
	c.update(func() { c.exited = true })
	feeding.Wait()
	return c.exitResult(exit, wallTime, killCause)
}

// finish records the call's result, and then publishes it to the clients.
func (c *call) finish(result *pb.Result) {
	result.EgressDenied = c.egressDenied()
	c.update(func() { c.exited = true })
	if err := c.changes.End(result, func() error { return c.recordResult(result) }); err != nil {
		slog.Error("can't record a result", "error", err)
		result.Outcome, result.Reason = pb.Outcome_OUTCOME_INTERRUPTED, "the call ended, but its writes could not be flushed: "+err.Error()
	}
	c.reportEnd(result)
	c.update(func() { c.result, c.command = result, nil })
	c.server.callEnded(c)
	letResultOut()
	if c.record == nil {
		c.server.records.FlushSoon()
	}
}

// letResultOut gives a guest's only CPU to the goroutines that send a result, so that cleaning up after the call
// comes second. Those are the stream's and gRPC's writer, which yields once itself. A timer would do the same, but
// would wake the init again, often in the middle of the next call.
func letResultOut() {
	for range 3 {
		runtime.Gosched()
	}
}

func resize(terminal *pty.Terminal, size *pb.TerminalSize) {
	terminal.Resize(uint16(min(size.GetRows(), math.MaxUint16)), uint16(min(size.GetColumns(), math.MaxUint16)))
}
