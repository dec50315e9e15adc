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
)

// callFlags say how to run a command.
type callFlags struct {
	streamFlags
	terminal, detach   bool
	variables          []string
	envFiles           []string
	dir, user          string
	timeout            duration
	id, shell, service string

	env []string // set by readEnv
}

func (f *callFlags) register(flags *pflag.FlagSet) {
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.BoolVarP(&f.stdin, "interactive", "i", false, "pass stdin to the command, which otherwise has no input")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal (implies -i)")
	flags.BoolVarP(&f.detach, "detach", "d", false, "start the command and print its ID; with -i, its input is left for attach")
	flags.StringArrayVarP(&f.variables, "env", "e", nil, "set the variable `NAME=VALUE` (repeatable)")
	flags.StringArrayVar(&f.envFiles, "env-file", nil, "set the variables in `FILE` (repeatable; -e wins)")
	flags.StringVarP(&f.dir, "workdir", "w", "", "run in the guest's directory `DIR` (default /, or the image's)")
	flags.StringVarP(&f.user, "user", "u", "", "run as `USER[:GROUP]`, by name or number (default root, or the image's)")
	flags.Var(&f.timeout, "timeout", "kill the command after `DURATION`, such as 90s or 5m (default never)")
	flags.StringVar(&f.id, "id", "", "run at most once under `ID`, and outlive this waxvm")
	flags.StringVar(&f.shell, "shell", "", "run the arguments as a script in the shell `NAME`, which keeps its directory and exports")
	flags.StringVar(&f.service, "service", "", "run as the service `NAME`, now and at each boot (implies -d)")
	flags.BoolVar(&f.json, "json", false, "print the result and the output as one JSON object")
}

// prepare checks and completes the flags. It comes before run, so that a mistake costs no boot.
func (f *callFlags) prepare(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return usageError(cmd, errors.New("no command given"))
	}
	if f.id != "" && f.service != "" {
		return usageError(cmd, errors.New("a service's name is its ID, so give only one of --id and --service"))
	}
	f.stdin = f.stdin || f.terminal
	f.detach = f.detach || f.service != ""
	if err := f.readEnv(); err != nil || len(f.envFiles) == 0 {
		return err
	}
	awaitSignals(cmd.Context()) // one that has ended a pipe's writer may have cut what was read
	return context.Cause(cmd.Context())
}

func (f *callFlags) readEnv() error {
	for _, path := range f.envFiles {
		entries, err := readEnvFile(path)
		if err != nil {
			return err
		}
		f.env = append(f.env, entries...)
	}
	for _, entry := range f.variables {
		switch name, _, hasValue := strings.Cut(entry, "="); {
		case name == "":
			return fmt.Errorf("-e %.40q has no name: write -e NAME=VALUE", entry)
		case !hasValue:
			return fmt.Errorf(`-e %[1]s has no value, and the host's environment is never used: to pass yours, write -e %[1]s="$%[1]s"`, name)
		}
		f.env = append(f.env, entry)
	}
	return nil
}

// run runs args in a session, with the standard streams of cmd.
// The session's name is empty if it won't outlast the command.
func (f *callFlags) run(cmd *cobra.Command, v *voice, session *host.Session, args []string, name string) error {
	if f.shell != "" {
		args = []string{strings.Join(args, " ")}
	}
	ctx, leave := context.WithCancelCause(cmd.Context())
	defer leave(nil)
	call := session.Command(ctx, args[0], args[1:]...)
	call.Env, call.Dir, call.User, call.Timeout = f.env, f.dir, f.user, time.Duration(f.timeout)
	call.ID, call.Shell, call.Service = f.id, f.shell, f.service
	if f.terminal {
		call.Terminal = new(terminalSize())
	}
	if f.detach {
		return f.startDetached(cmd.OutOrStdout(), call)
	}
	if f.terminal && f.id != "" && !f.json && isTerminal(os.Stdin) {
		// What is typed adds to the call's input. It is no repeat of what was typed at an earlier exec of this ID.
		if err := call.Detach(); err != nil {
			return err
		}
		call = session.Attach(ctx, f.id)
	}
	return attendance{streamFlags: f.streamFlags, call: call, session: name, ctx: ctx, leave: leave}.attend(cmd, v)
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// startDetached starts a call, and prints the ID by which it is found again.
func (f *callFlags) startDetached(w io.Writer, call *host.Cmd) error {
	if f.stdin {
		call.Stdin = silence{} // left open, for attach
	}
	if call.ID == "" && call.Service == "" {
		call.ID = newID()
	}
	if err := call.Detach(); err != nil {
		return err
	}
	id := cmp.Or(call.ID, call.Service)
	if f.json {
		return printJSON(w, idReportOf(id))
	}
	_, err := fmt.Fprintln(w, id)
	return err
}
