//go:build linux

package calls

import (
	"context"
	"errors"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/guest/internal/pty"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The causes of a call's death.
var (
	errKilled   = errors.New("killed")
	errTimedOut = errors.New("timed out")
)

// A call is a process tree, its input and output, and the clients that are attached to it.
type call struct {
	server *Server
	key    key
	life   context.Context // its end kills every process of the call
	kill   context.CancelCauseFunc

	// For a call with an ID.
	fingerprint records.Fingerprint
	record      *records.Record
	serial      atomic.Uint64 // zero until it is on record
	service     bool
	onTrial     bool  // a service that is kept only if it starts
	replaces    *call // the service's last run, which must end first

	revivals int // how often the service has been started again in this boot

	shell   *shell
	refused func() []string
	timeout *time.Timer // nil if it has none
	reading sync.Mutex  // held from reading output until it is in out

	mu          sync.Mutex
	changed     sync.Cond
	started     bool
	queued      bool              // a turn that waits for the one before
	process     *tenantns.Process // nil until it has started; for a turn, the harness while it has the message
	terminal    *pty.Terminal
	in          input
	out         output
	clients     map[string]*client // by token
	streams     int                // how many of them are connected
	interrupted error
	exited      bool       // the main process is gone
	result      *pb.Result // set once all output is in out
	released    bool       // every process is gone
	abandoned   bool       // a client was lost
}

func newCall(s *Server, k key) *call {
	c := &call{server: s, key: k, clients: map[string]*client{}}
	c.life, c.kill = context.WithCancelCause(context.Background())
	c.changed.L = &c.mu
	return c
}

// update changes the call and wakes all that wait on it.
func (c *call) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

// await waits until ready or the end of ctx. The caller holds c.mu.
func (c *call) await(ctx context.Context, ready func() bool) error {
	if ready() {
		return nil
	}
	defer context.AfterFunc(ctx, func() { c.update(func() {}) })()
	for !ready() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		c.changed.Wait()
	}
	return nil
}

// waitUntil is await for a caller that does not hold c.mu.
func (c *call) waitUntil(ctx context.Context, ready func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.await(ctx, ready)
}

// run is the call's life, from its start until its last leftover has gone.
func (c *call) run(command *pb.Command) {
	defer c.server.forgetIfDone(c)
	defer c.update(func() { c.released = true })
	timeout := command.GetTimeout().AsDuration()
	if timeout == 0 && !c.service {
		timeout = time.Duration(c.server.timeout.Load())
	}
	if timeout > 0 {
		c.timeout = time.AfterFunc(timeout, func() { c.kill(errTimedOut) })
		defer c.timeout.Stop()
	}
	process, err := c.start(command)
	if err != nil {
		if c.shell != nil {
			err = c.shell.failed(err)
		}
		if c.onTrial {
			_ = c.unlist() // if that fails, so did recording it
		}
		c.finish(c.notStarted(err))
		return
	}
	defer context.AfterFunc(c.life, process.Kill)()
	defer process.Release()
	result := c.supervise(process)
	if c.shell != nil {
		result.ShellWarning = c.shell.save(process.Env)
	}
	c.finish(result)
	if c.service && c.key.id != "" && result.GetOutcome() == pb.Outcome_OUTCOME_INTERRUPTED {
		c.server.revive(c, command)
	}
}

func (c *call) start(command *pb.Command) (_ *tenantns.Process, err error) {
	if c.replaces != nil {
		c.replaces.stop()
		c.replaces = nil
	}
	if err := c.begin(command); err != nil {
		return nil, err
	}
	exec := wire.Exec{
		Args:        texts(command.GetArgs()),
		Env:         texts(command.GetEnv()),
		User:        string(command.GetUser()),
		MergeStderr: command.GetMergeStderr(),
	}
	if dir := command.GetDir(); len(dir) > 0 {
		exec.Dirs = append(exec.Dirs, string(dir))
	}
	if name := command.GetShell(); name != "" {
		if c.shell, err = openShell(c.server.records, name, &exec); err != nil {
			return nil, err
		}
	}
	var terminal *pty.Terminal
	if size := command.GetTerminal(); size != nil {
		if terminal, err = pty.Open(); err != nil {
			return nil, err
		}
		resize(terminal, size)
		exec.Terminal, exec.Env = terminal.Path, append([]string{"TERM=xterm-256color"}, exec.Env...)
	}
	process, err := c.server.namespaces.Exec(c.life, exec)
	if err != nil {
		if terminal != nil {
			terminal.Close()
		}
		return nil, err
	}
	c.update(func() { c.started, c.process, c.terminal = true, process, terminal })
	return process, nil
}

// supervise moves the process's input and output until it ends, and returns its result.
func (c *call) supervise(process *tenantns.Process) *pb.Result {
	began := time.Now()
	stdin, outputs := process.Stdin, []*os.File{process.Stdout, process.Stderr}
	if c.terminal != nil {
		for _, unused := range append(outputs, stdin) {
			unused.Close()
		}
		stdin, outputs = c.terminal.File, []*os.File{c.terminal.File}
	}
	var draining sync.WaitGroup
	for i, file := range outputs {
		draining.Add(1)
		go c.pump(file, i == 1, draining.Done)
	}
	draining.Go(func() { c.feed(stdin) })

	exit := process.Wait()
	if c.timeout != nil {
		c.timeout.Stop() // what the call has left running has no time limit
	}
	wallTime, killedFor := time.Since(began), context.Cause(c.life)
	if killedFor != nil {
		process.Kill() // so that the ports and locks of its other processes are free, too
	}
	_ = stdin.SetWriteDeadline(began)
	c.update(func() {
		c.exited = true
		for _, file := range outputs {
			_ = file.SetReadDeadline(began)
		}
	})
	draining.Wait()
	return c.exitResult(exit, wallTime, killedFor)
}

func (c *call) finish(result *pb.Result) {
	result.EgressDenied = c.refused()
	c.update(func() { c.exited = true })
	result = c.end(result)
	c.update(func() { c.result = result })
	c.server.ended(c)
}

func resize(terminal *pty.Terminal, size *pb.TerminalSize) {
	terminal.Resize(uint16(min(size.GetRows(), math.MaxUint16)), uint16(min(size.GetColumns(), math.MaxUint16)))
}

func texts(raw [][]byte) []string {
	all := make([]string, len(raw))
	for i, text := range raw {
		all[i] = string(text)
	}
	return all
}
