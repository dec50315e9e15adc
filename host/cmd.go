package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Cmd is one call: a process tree in a session, its input, its output and its result.
// Like an [os/exec.Cmd], it is used once, and its fields must not change after Start.
//
// A call ends when its main process does, with all that it had written delivered. What it left in the
// background lives on, and its later output is discarded. If the connection to the guest drops,
// the Cmd redials and resumes, and its caller sees nothing of that.
//
// Arguments, environment, paths and output are bytes, and are never re-encoded. Each argument or
// variable must be under 128 KiB, and all of them under 1 MiB. A session runs up to 256 calls at once.
type Cmd struct {
	// Args is the program and its arguments. No shell is implied.
	// A program without a slash is looked up in the call's PATH.
	Args []string

	// Env holds NAME=value entries that add to the image's environment.
	// The host's own environment is never used.
	Env []string

	// Dir is the working directory. If empty or relative, it starts from the image's, by default /.
	Dir string

	// User is USER or USER:GROUP, each a name or a number. If empty, it is the image's, by default root.
	User string

	// Timeout kills every process of the call if it is still running this long after its start. What a call that
	// ends in time leaves running is spared. If zero, it is the session's [Spec.CallTimeout], and if negative there is none.
	Timeout time.Duration

	// ID, of up to 256 opaque bytes such as a model's tool-use id, makes the call run at most once in its
	// session, whatever is killed and whenever. Starting it again gives its output from the beginning
	// and its result, live or replayed; with other Args, Env, Dir, User, Shell or Stdin it is
	// [ErrIDConflict]. The call's writes are on disk before its result is reported. The end of its context,
	// or of its caller, only detaches from it.
	ID string

	// Shell names a shell, in which Args is one script, run by the image's bash or else its sh. What the call
	// changes of the working directory and the exported variables carries to that shell's next call, across
	// sleep too. Env is this call's alone, unless the script exports it. See also [Result.ShellWarning].
	Shell string

	// Service names the call as a service, which the session starts again at each boot until it is
	// killed, and which doesn't keep the session awake. The name serves as its ID. Starting a service
	// that is running joins it, unless the command differs: then it is replaced. See [Cmd.Detach].
	Service string

	// Terminal, if set, gives the call a terminal of this size in place of pipes. All its output goes
	// to Stdout, and Stdin is what is typed, so Ctrl-C and job control work.
	Terminal *TerminalSize

	// Stdin is the call's input. If nil, there is none. Only io.EOF ends the input. Any other error from Read
	// ends the Cmd as its context would, so the process never takes a part for the whole.
	//
	// Wait does not wait for a Read that blocks, except to compare a retry's input with what the ID has had.
	Stdin io.Reader

	// Stdout and Stderr take the call's output. If nil, it is discarded. A slow writer slows the call.
	// If they are the same writer, the call has one pipe for both, so their order is kept.
	Stdout, Stderr io.Writer

	// Result is set by Start or Wait once it is known how the call ended.
	Result *Result

	// Gaps is set by Wait to the output that Stdout and Stderr did not get, in order. There can be any
	// only if the call has an ID and ran on without this Cmd attached; see [Session.Follow].
	Gaps []Gap

	session   *Session
	ctx       context.Context
	run       *attachment
	joins     bool        // it is from Attach
	message   *string     // for Send
	onOutput  func(Event) // for Send
	startErr  error
	waited    bool
	afterCall []io.Closer // our ends of the pipes
	afterWait []io.Closer // the caller's ends
}

// TerminalSize is in characters.
type TerminalSize struct{ Rows, Columns uint16 }

// Command returns a call of a program in the session.
// If ctx ends first, the call is killed, unless it has an ID.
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

// Start wakes the session if need be, and returns once the program is running.
// If the guest could not run it, the error is a [*StartError]. Otherwise Wait must be called.
func (c *Cmd) Start() error {
	if c.run != nil {
		return c.fail(errors.New("the call has been started already"))
	}
	if c.ID != "" && c.Service != "" {
		closeAll(c.afterCall)
		closeAll(c.afterWait)
		return c.fail(fmt.Errorf("%w: a service's name is its ID, so set only one of them", fs.ErrInvalid))
	}
	c.run = attach(c, c.start())
	select {
	case <-c.run.started:
	case <-c.run.done:
	}
	select {
	case <-c.run.started:
		return nil
	default:
		c.startErr = c.Wait()
		return c.startErr
	}
}

func (c *Cmd) start() *pb.Start {
	command := &pb.Command{
		Args:        bytesOf(c.Args),
		Env:         bytesOf(c.Env),
		Dir:         []byte(c.Dir),
		User:        []byte(c.User),
		Shell:       c.Shell,
		Service:     c.Service != "",
		Terminal:    c.Terminal.proto(),
		Message:     c.message,
		Stdin:       c.Stdin != nil,
		MergeStderr: c.Stdout != nil && sameWriter(c.Stdout, c.Stderr),
	}
	if c.Timeout != 0 {
		command.Timeout = durationpb.New(c.Timeout)
	}
	if c.joins {
		command = nil
	}
	start := &pb.Start{Id: []byte(cmp.Or(c.ID, c.Service)), Token: make([]byte, 16), Command: command}
	_, _ = rand.Read(start.Token) // never fails
	return start
}

// Wait waits for the call to end and its output to be written. If it ran and did not succeed,
// the error is an [*ExitError]. If its context ended first, the error wraps the context's, and a
// Write that is blocked then gets two seconds to return. If it has a result and there are
// Gaps, the error is [ErrOutputLost].
func (c *Cmd) Wait() error {
	switch {
	case c.run == nil:
		return c.fail(errors.New("the call has not been started"))
	case c.waited:
		return c.fail(errors.New("the call has been waited for already"))
	}
	c.waited = true
	defer closeAll(c.afterWait)
	end := c.run.wait()
	c.Result, c.Gaps = end.result, end.gaps
	switch {
	case c.Result != nil && !c.Result.Success():
		return c.Result.err(c.Gaps)
	case end.err == nil && len(c.Gaps) > 0:
		return c.fail(fmt.Errorf("the call succeeded, but %w", outputLost(c.Gaps)))
	}
	return c.fail(end.err)
}

// Detach starts a call with an ID or a service, unless it has been started, and leaves it running.
// It takes the place of Wait. [Session.Attach] and [Session.Follow] find the call again.
// Input that has yet to be sent is dropped, and the call's input stays open for an Attach.
func (c *Cmd) Detach() error {
	if c.ID == "" && c.Service == "" {
		return c.fail(fmt.Errorf("%w: only a call with an ID or a service can be detached", fs.ErrInvalid))
	}
	if c.run == nil {
		if err := c.Start(); err != nil {
			return err
		}
	}
	if c.startErr != nil {
		return c.startErr
	}
	c.run.leave(nil)
	_ = c.Wait() // it has started, and how it ends is no longer this Cmd's concern
	return nil
}

// HasTerminal reports whether the call, once started, has a terminal. It is for a Cmd from Attach.
func (c *Cmd) HasTerminal() bool { return c.run != nil && c.run.terminal.Load() }

// Resize changes the size of the call's terminal, if it has one.
func (c *Cmd) Resize(size TerminalSize) error {
	if c.run == nil {
		return c.fail(errors.New("the call has not been started"))
	}
	c.run.outbox.resize(size.proto())
	return nil
}

func (s *TerminalSize) proto() *pb.TerminalSize {
	if s == nil {
		return nil
	}
	return &pb.TerminalSize{Rows: uint32(s.Rows), Columns: uint32(s.Columns)}
}

// Signal sends a Linux signal to the call's process group, or once it has ended, to whatever it left
// running. SIGKILL takes every process that the call started, and returns when they are gone.
// A service goes by its name, so the signal reaches its latest run, even one that has replaced this Cmd's.
func (c *Cmd) Signal(signal syscall.Signal) error {
	if c.run == nil || c.startErr != nil { // its ID may be another call's
		return c.fail(errors.New("the call has not been started"))
	}
	return fail("signal a call in", c.session.name, c.run.signal(signal))
}

// Kill sends SIGKILL.
func (c *Cmd) Kill() error { return c.Signal(syscall.SIGKILL) }

func (c *Cmd) fail(err error) error { return fail("run a call in", c.session.name, err) }

// sameWriter is a == b, for writers that may not be comparable.
func sameWriter(a, b io.Writer) (same bool) {
	defer func() { _ = recover() }()
	return a == b
}

func bytesOf(texts []string) [][]byte {
	all := make([][]byte, len(texts))
	for i, text := range texts {
		all[i] = []byte(text)
	}
	return all
}
