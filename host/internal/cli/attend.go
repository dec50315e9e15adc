package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
)

// streamFlags say what becomes of a call's input and output.
type streamFlags struct {
	stdin bool
	json  bool
}

// An attendance joins a call to waxvm's standard streams, whether it starts the call or attaches to it.
type attendance struct {
	streamFlags
	call    *host.Cmd
	session string          // where the call can be found again; empty if nowhere
	ctx     context.Context // the call's
	leave   context.CancelCauseFunc
}

// attend starts the call and stays until it ends, or the user leaves it.
func (a attendance) attend(cmd *cobra.Command, v *voice) error {
	var stdout, stderr capture
	a.call.Stdout, a.call.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
	if a.json {
		a.call.Stdout, a.call.Stderr = &stdout, &stderr
	}
	err := a.run(inputFrom(a.ctx, os.Stdin))
	result := a.call.Result
	if result == nil {
		if a.ctx.Err() == nil {
			return err
		}
		if a.canReturn() {
			v.warn(wayBack(a.session, a.call.ID))
		}
		return context.Cause(a.ctx)
	}

	if result.OOMKills > 0 && result.Outcome != host.OutOfMemory {
		v.warn(fmt.Sprintf("the guest ran out of memory and killed %d of the command's processes; give it more with --memory", result.OOMKills))
	}
	if result.ShellWarning != "" {
		v.say(result.ShellWarning)
	}
	mentionRefusals(v, a.session, result)
	if args := a.call.Args; result.StartFailure == host.ProgramNotFound && len(args) == 1 && a.call.Shell == "" && strings.Contains(args[0], " ") {
		v.warn("no shell is implied; for a script, write: sh -c " + shellWord(args[0]))
	}
	if a.json {
		return cmp.Or(printJSON(cmd.OutOrStdout(), reportOf(a.call, &stdout, &stderr)), err)
	}
	return err
}

func (a attendance) canReturn() bool { return a.session != "" && a.call.ID != "" }

// run is the call's Run. Only its start tells whether it has a terminal, so its streams wait until
// ours has been made ready for that.
func (a attendance) run(stdin io.Reader) error {
	g := &gate{open: make(chan struct{}), in: silence{}, out: a.call.Stdout}
	a.call.Stdout = g
	if a.stdin {
		g.in = stdin
	}
	if joins := len(a.call.Args) == 0; a.stdin || joins && isTerminal(os.Stdin) {
		a.call.Stdin = g
	}
	if err := a.call.Start(); err != nil {
		return err
	}
	if a.call.HasTerminal() && !a.json && isTerminal(os.Stdin) {
		restore, err := lendTerminal(a.ctx, a.call)
		if err != nil {
			a.leave(err)
		} else {
			defer restore()
			g.in = keyboard{keys: stdin, detachable: a.canReturn(), leave: a.leave}
		}
	}
	close(g.open)
	return a.call.Wait()
}

// A gate holds up a call's input and output until it is opened.
type gate struct {
	open chan struct{}
	in   io.Reader
	out  io.Writer
}

func (g *gate) Read(p []byte) (int, error) {
	<-g.open
	return g.in.Read(p)
}

func (g *gate) Write(p []byte) (int, error) {
	<-g.open
	return g.out.Write(p)
}

// silence is input that neither comes nor ends. A call doesn't wait for its Read.
type silence struct{}

func (silence) Read([]byte) (int, error) { select {} }
