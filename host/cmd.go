package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/callstream"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Cmd is one call: a process tree in a session, with its input, its output and its result.
// Like an [os/exec.Cmd], it is used once, and its fields must not change after Start.
//
// A call ends when its main process has ended and all its output so far has been delivered.
// Processes that it left in the background keep running, and their later output is discarded.
// If the connection to the guest is lost, the Cmd reconnects and resumes without its caller noticing.
//
// Arguments, environment, paths and output are bytes, and are never re-encoded. Each argument or variable
// must be under 128 KiB, and all of them together under 1 MiB. A [Cmd.Shell]'s script has only the second limit.
// A session runs up to 256 calls at once.
type Cmd struct {
	// Args is the program and its arguments. No shell is implied.
	// A program without a slash is looked up in the call's PATH.
	Args []string

	// Env holds NAME=value entries that add to the image's environment and [Spec.Env].
	// The host's own environment is never used.
	Env []string

	// Dir is the working directory. If empty, it is [Spec.Dir], or the image's, or else /.
	// A relative Dir starts there too.
	Dir string

	// User is USER or USER:GROUP, each a name or a number. If empty, it is [Spec.User], or the image's, or else root.
	User string

	// Timeout kills every process of the call if the call is still running this long after its start.
	// If the call ends in time, the processes that it leaves behind are not killed.
	// Zero means the session's [Spec.CallTimeout], and a negative value means no timeout.
	Timeout time.Duration

	// ID makes the call run at most once in its session, even if the caller, the host or the VM is killed.
	// It is up to 256 opaque bytes, such as a model's tool-use ID.
	//
	// Starting the same ID again gives the call's output from the beginning and its result, live or replayed.
	// If Args, Env, Dir, User, Shell or Stdin differ from the first time, the error is [ErrIDConflict].
	//
	// The call's writes are on disk before its result is reported.
	// If its context ends or its caller dies, the call keeps running.
	ID string

	// KillOnDetach kills a call with an ID if its context ends or its caller dies, as for a call without an ID.
	// Use it to get a record of a call that should not outlive its caller.
	KillOnDetach bool

	// Shell is the name of a shell in the session. Args is then one script, which the image's bash or sh runs.
	// The shell reads the user's login profile. Changes to its working directory, variables, functions, aliases
	// and umask carry over to its next call, even across sleep.
	// Env applies to this call only, unless the script exports it. See also [Result.ShellWarning].
	Shell string

	// Service makes the call a service with this name, which also serves as its ID. The session starts a service
	// again at each boot until the service is killed. A service does not keep the session awake.
	// Starting a service that is already running joins it, or replaces it if the command differs. See [Cmd.Detach].
	Service string

	// Restart starts a Service again whenever it exits, after killing what it has left running. The delay is 100 ms,
	// and doubles up to 10 s while the service keeps exiting within 10 s. [Info.Failures] shows a service that fails.
	Restart bool

	// Port is the TCP port on which a Service listens. [Session.DialContext] waits for up to a minute for the service
	// to listen there, so the first connection after a wake or a restart is not refused.
	Port uint16

	// Terminal, if set, gives the call a terminal of this size instead of pipes. All output then goes
	// to Stdout, and Stdin acts as the keyboard, so Ctrl-C and job control work.
	Terminal *TerminalSize

	// HangUp changes what happens to a call without an ID when its context ends or its caller dies. The call's streams
	// are closed and its main process gets SIGHUP, as when a terminal's window closes. Nothing is killed,
	// so jobs under nohup or tmux keep running. So does a main process that ignores the signal.
	HangUp bool

	// Stdin is the call's input. If nil, there is none. Only io.EOF ends the input. Any other error from Read
	// has the same effect as the end of the Cmd's context, so the process never mistakes partial input for all of it.
	//
	// Wait does not wait for a blocked Read, except when a repeated ID's input must be compared with the original.
	Stdin io.Reader

	// OpenStdin gives a call with an ID an input that stays open, and to which this Cmd sends nothing. Stdin must be nil.
	// [Session.SendInput] and [Session.Attach] feed that input. A repeated ID's input is not compared.
	OpenStdin bool

	// Stdout and Stderr receive the call's output. A nil writer discards it, and a slow writer slows the call.
	// If both are the same writer, the call has one pipe for both streams, which preserves their order.
	Stdout, Stderr io.Writer

	// Result is set by Start or Wait once it is known how the call ended.
	Result *Result

	// Gaps is set by Wait to the ranges of output that Stdout and Stderr did not get, in order.
	// Gaps occur only if the call has an ID and ran while this Cmd was not attached. See [Session.Follow].
	Gaps []Gap

	session  *Session
	ctx      context.Context
	joins    bool                    // set by Attach
	message  *string                 // set by Send
	onOutput func(callstream.Output) // set by Send

	call           *callstream.Call // nil until Start
	startErr       error
	waited         bool
	closeAfterCall []io.Closer // the Cmd's ends of its pipes
	closeAfterWait []io.Closer // the caller's ends
}

// A TerminalSize is the size of a terminal in characters.
type TerminalSize struct{ Rows, Columns uint16 }

func (s *TerminalSize) proto() *pb.TerminalSize {
	if s == nil {
		return nil
	}
	return &pb.TerminalSize{Rows: uint32(s.Rows), Columns: uint32(s.Columns)}
}

var errNotStarted = errors.New("the call has not been started")

// Command returns a Cmd that runs a program in the session.
// If ctx ends before the call does, the call is killed, unless it has an ID.
func (s *Session) Command(ctx context.Context, name string, args ...string) *Cmd {
	return &Cmd{Args: append([]string{name}, args...), User: s.user, session: s, ctx: ctx}
}

// Run starts the call and waits for it. See [Cmd.Start] and [Cmd.Wait] for its errors.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Start wakes the session if necessary, and returns once the program is running.
// If the guest could not run the program, the error is a [*StartError].
// After a successful Start, call [Cmd.Wait] or [Cmd.Detach].
func (c *Cmd) Start() error {
	if c.call != nil {
		return c.fail(errors.New("the call has been started already"))
	}
	if err := c.checkFields(); err != nil {
		closeAll(c.closeAfterCall)
		closeAll(c.closeAfterWait)
		return c.fail(err)
	}
	c.call = callstream.Start(c.ctx, c.session.route(), callstream.Config{
		ID:       cmp.Or(c.ID, c.Service),
		Command:  c.command(),
		Stdin:    c.Stdin,
		Stdout:   c.Stdout,
		Stderr:   c.Stderr,
		OnOutput: c.onOutput,
		OnLeave:  func() { closeAll(c.closeAfterCall) },
	})
	if !c.call.WaitStarted() {
		c.startErr = c.Wait()
	}
	return c.startErr
}

// checkFields returns an error if fields that exclude each other are set.
func (c *Cmd) checkFields() error {
	switch {
	case c.ID != "" && c.Service != "":
		return fmt.Errorf("%w: a service's name is its ID, so set only one of them", fs.ErrInvalid)
	case c.OpenStdin && c.Stdin != nil:
		return fmt.Errorf("%w: OpenStdin leaves the input to others, so Stdin must be nil", fs.ErrInvalid)
	}
	return nil
}

// command returns what the guest should run, or nil if the Cmd joins an existing call.
func (c *Cmd) command() *pb.Command {
	if c.joins {
		return nil
	}
	command := &pb.Command{
		Args:         rpc.Bytes(c.Args),
		Env:          rpc.Bytes(c.Env),
		Dir:          []byte(c.Dir),
		User:         []byte(c.User),
		KillOnDetach: c.KillOnDetach,
		Shell:        c.Shell,
		Service:      c.Service != "",
		Restart:      c.Restart,
		Port:         uint32(c.Port),
		Terminal:     c.Terminal.proto(),
		HangUp:       c.HangUp,
		Message:      c.message,
		Stdin:        c.Stdin != nil || c.OpenStdin,
		OpenStdin:    c.OpenStdin,
		MergeStderr:  c.Stdout != nil && sameWriter(c.Stdout, c.Stderr),
	}
	if c.Timeout != 0 {
		command.Timeout = durationpb.New(c.Timeout)
	}
	return command
}

// Wait waits for the call to end and for its output to be written.
//
// If the call ran and did not succeed, the error is an [*ExitError]. If the call has a result and there are Gaps,
// the error matches [ErrOutputLost]. If the Cmd's context ends first, the error wraps the context's error,
// and Wait gives a blocked Write two seconds to return.
func (c *Cmd) Wait() error {
	switch {
	case c.call == nil:
		return c.fail(errNotStarted)
	case c.waited:
		return c.fail(errors.New("the call has been waited for already"))
	}
	c.waited = true
	defer closeAll(c.closeAfterWait)
	end := c.call.Wait()
	c.Result = resultOf(end.Result)
	for _, gap := range end.Gaps {
		c.Gaps = append(c.Gaps, Gap(gap))
	}
	switch {
	case c.Result != nil && !c.Result.Success():
		return c.Result.err(c.Gaps)
	case end.Err == nil && len(c.Gaps) > 0:
		return c.fail(fmt.Errorf("the call succeeded, but %w", outputLost(c.Gaps)))
	}
	return c.fail(end.Err)
}

// Detach leaves a service or a call with an ID running, and takes the place of Wait. It calls Start first if necessary.
// [Session.Attach] and [Session.Follow] find the call again.
// Input that has not been sent yet is dropped, and the call's input stays open for a later Attach.
func (c *Cmd) Detach() error {
	if c.ID == "" && c.Service == "" {
		return c.fail(fmt.Errorf("%w: only a call with an ID or a service can be detached", fs.ErrInvalid))
	}
	if c.call == nil {
		if err := c.Start(); err != nil {
			return err
		}
	}
	if c.startErr != nil {
		return c.startErr
	}
	c.call.Leave()
	_ = c.Wait() // the call has started, and a detached Cmd does not report how it ends
	return nil
}

// HasTerminal reports whether the call has a terminal. It is false before Start.
// It can differ from [Cmd.Terminal] when the Cmd joins an existing call, through [Session.Attach] or a repeated ID.
func (c *Cmd) HasTerminal() bool { return c.call != nil && c.call.HasTerminal() }

// PID returns the ID of the call's main process, as the session's own processes see it. It is known once Start has
// returned, even if the Cmd joins or replays a call. It is zero before Start, and wherever [Call.PID] is.
func (c *Cmd) PID() int {
	if c.call == nil {
		return 0
	}
	return c.call.PID()
}

// Resize changes the size of the call's terminal, if it has one.
func (c *Cmd) Resize(size TerminalSize) error {
	if c.call == nil {
		return c.fail(errNotStarted)
	}
	c.call.Resize(size.proto())
	return nil
}

// Signal sends a Linux signal to the call's process group. After the call has ended, the signal goes to the
// processes that it left running. SIGKILL reaches every process that the call started, and Signal then
// returns once they are gone.
//
// A service is identified by its name, so the signal reaches its latest run, even if that has replaced this Cmd's.
func (c *Cmd) Signal(signal syscall.Signal) error {
	if c.call == nil || c.startErr != nil { // after a failed Start, the ID may belong to another call
		return c.fail(errNotStarted)
	}
	return fail("signal a call in", c.session.name, c.call.Signal(signal))
}

// Kill sends SIGKILL. See [Cmd.Signal].
func (c *Cmd) Kill() error { return c.Signal(syscall.SIGKILL) }

func (c *Cmd) fail(err error) error { return fail("run a call in", c.session.name, err) }

// sameWriter reports whether a == b. It returns false for writers whose type is not comparable.
func sameWriter(a, b io.Writer) (same bool) {
	defer func() { _ = recover() }()
	return a == b
}

func closeAll(closers []io.Closer) {
	for _, closer := range closers {
		closer.Close()
	}
}
