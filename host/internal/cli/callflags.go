package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/cli/terminal"
)

// callFlags are the flags of run and exec that say how to run a command.
type callFlags struct {
	streamFlags
	terminal, detach   bool
	variables          []string
	envFiles           []string
	dir, user          string
	timeout            flagtype.Duration
	id, shell, service string
	restart            bool
	port               flagtype.Port

	env []string // set by prepare, from envFiles and variables
}

func (f *callFlags) register(flags *pflag.FlagSet) {
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.BoolVarP(&f.stdin, "interactive", "i", false, "pass stdin to the command, which otherwise has no input")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal (implies -i)")
	flags.BoolVarP(&f.detach, "detach", "d", false, "start the command, print its ID and return; with -i, its input stays open for attach -i")
	flags.StringArrayVarP(&f.variables, "env", "e", nil, "set the variable `NAME=VALUE` (repeatable)")
	flags.StringArrayVar(&f.envFiles, "env-file", nil, "set the variables in `FILE`, which has lines of NAME=VALUE (repeatable; -e wins)")
	flags.StringVarP(&f.dir, "workdir", "w", "", "run in the guest's directory `DIR` (default the session's, the image's, or /)")
	flags.StringVarP(&f.user, "user", "u", "", "run as `USER[:GROUP]`, by name or number (default the session's, the image's, or root)")
	flags.Var(&f.timeout, "timeout", "kill the command after `DURATION`, such as 90s or 5m (default never)")
	flags.StringVar(&f.id, "id", "", "run at most once under `ID`, a name that you choose, and keep running if waxvm exits")
	flags.StringVar(&f.shell, "shell", "", "run the arguments as a script in the shell called `NAME`, such as main, which keeps its directory and variables for its next script")
	flags.StringVar(&f.service, "service", "", "run in the background as the service `NAME`, now and at each boot (implies -d)")
	flags.BoolVar(&f.restart, "restart", false, "with --service, start the command again whenever it exits")
	flags.Var(&f.port, "port", "with --service, make connections to port `N` wait until the command listens there")
	flags.BoolVar(&f.json, "json", false, "print the result and the output as one JSON object")
	groupFlags(flags, "ID and service flags", "id", "detach", "service", "restart", "port")
}

// prepare checks the flags and reads their files. Call it before waking the session, so that a mistake costs no boot.
func (f *callFlags) prepare(cmd *cobra.Command) (err error) {
	if f.id != "" && f.service != "" {
		return usageError(cmd, errors.New("a service's name is its ID, so give only one of --id and --service"))
	}
	if f.service == "" && (f.restart || f.port != 0) {
		return usageError(cmd, errors.New("--restart and --port need --service NAME beside them"))
	}
	f.stdin = f.stdin || f.terminal
	f.detach = f.detach || f.service != ""
	if f.env, err = readEnv(f.envFiles, "-e", f.variables); err != nil || len(f.envFiles) == 0 {
		return err
	}
	return interrupt.Check(cmd.Context()) // an env file may be a pipe
}

// run runs args in a session, with the standard streams of cmd.
// The name is the session's, for use in hints, or "" for a throwaway session.
func (f *callFlags) run(cmd *cobra.Command, log *stderrlog.Logger, session *host.Session, args []string, name string) error {
	if f.shell != "" {
		args = []string{strings.Join(args, " ")}
	}
	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	call := session.Command(ctx, args[0], args[1:]...)
	call.Env = f.env
	call.Dir = f.dir
	call.User = f.user
	call.Timeout = time.Duration(f.timeout)
	call.ID = f.id
	call.Shell = f.shell
	call.Service, call.Restart, call.Port = f.service, f.restart, uint16(f.port)
	if f.terminal {
		call.Terminal = new(terminal.Size())
	}
	if f.detach {
		return f.startDetached(cmd.OutOrStdout(), call)
	}
	if f.terminal && f.id != "" && !f.json && terminal.Is(os.Stdin) {
		// If this ID has run before, Start would treat the keystrokes as a repeat of its earlier input.
		// Attach treats them as new input.
		if err := call.Detach(); err != nil {
			return err
		}
		call = session.Attach(ctx, f.id)
	}
	return foregroundCall{streamFlags: f.streamFlags, call: call, session: name, ctx: ctx, cancel: cancel}.run(cmd, log)
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// startDetached starts a call and prints its ID. It makes up an ID if the call has none.
func (f *callFlags) startDetached(w io.Writer, call *host.Cmd) error {
	if f.stdin {
		call.Stdin = blockedReader{} // keeps the input open for a later attach
	}
	if call.ID == "" && call.Service == "" {
		call.ID = newID()
	}
	if err := call.Detach(); err != nil {
		return err
	}
	id := cmp.Or(call.ID, call.Service)
	if f.json {
		return report.Print(w, report.NewCallID(id))
	}
	_, err := fmt.Fprintln(w, id)
	return err
}
