// Package cli is the waxvm command line. Its manual is docs/cli.md.
//
// rootCommand lists the commands, and most of them have a file of their own. A command parses its flags,
// gets a host (see connect.go) and calls package host. The packages below this one have no commands:
//
//	bytesize     formats sizes
//	egressflags  --allow, --secret, --connect-to and --upstream-ca
//	flagtype     flag values such as sizes, durations and signals
//	interrupt    Ctrl-C, and I/O that obeys it
//	report       what --json prints
//	stderrlog    waxvm's own messages and progress bars
//	terminal     raw mode and window size
//	textfile     env files, and the other text files that flags name
package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// Main runs the command that os.Args names, and returns the exit status.
func Main() int {
	ctx := interrupt.Context()
	log := &stderrlog.Logger{Out: os.Stderr}
	root := rootCommand(log)
	root.SetOut(interrupt.NewWriter(ctx, root.OutOrStdout()))
	err := root.ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // the signal caused whatever else went wrong
	}
	status, message := exitStatus(err)
	if message != "" {
		log.Print(message)
	}
	return status
}

func rootCommand(log *stderrlog.Logger) *cobra.Command {
	root := &cobra.Command{
		Use: "waxvm",
		Long: `waxvm gives an AI agent its own computer: a small VM in which the agent is root,
yet can't touch the process through which you control the VM.

A session is such a computer, with a name and a disk that lasts. Its VM starts
when you use it, and stops when it is idle. A call is one run of a command in a
session. The guest is the system inside the VM, and the host is the machine that
runs the VM.`,
		Example: `  waxvm doctor                # check that this machine can run guests
  waxvm run -- uname -a       # run one command in a throwaway VM
  waxvm create dev            # create a session named dev
  waxvm exec dev -t -- bash   # open a shell in it
  waxvm rm dev                # delete it`,
		Version:           versionLine(),
		PersistentPreRunE: checkNoEmptyFlags,
		SilenceErrors:     true,
		SilenceUsage:      true,

		SuggestionsMinimumDistance: 1, // with the default of 2, any two letters would suggest rm
	}
	root.SetOut(interrupt.PipeWriter{W: os.Stdout})
	root.SetErr(interrupt.PipeWriter{W: os.Stderr})
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.PersistentFlags().BoolVarP(&log.Quiet, "quiet", "q", false, "hide waxvm's warnings and progress")
	root.Flags().Bool("version", false, "print waxvm's version") // cobra's own flag would also claim -v
	cobra.EnableCommandSorting = false
	addGroup(root, "Run commands",
		runCommand(log), execCommand(log), callsCommand(log), attachCommand(log), killCommand(log), diffCommand(log), undoCommand(log))
	addGroup(root, "Manage sessions",
		createCommand(log), updateCommand(log), lsCommand(log), infoCommand(log), logsCommand(log),
		sleepCommand(log), pauseCommand(log), wakeCommand(log), rmCommand(log))
	addGroup(root, "Access a session",
		cpCommand(log), forwardCommand(log), previewCommand(log), sshCommand(log), sshConfigCommand(), sshProxyCommand(log), screenshotCommand(log))
	addGroup(root, "Work with agents", mcpCommand(log), sendCommand(log), interruptCommand(log))
	addGroup(root, "Build and copy",
		imageCommand(log), snapshotCommand(log), restoreCommand(log), forkCommand(log), exportCommand(log), importCommand(log))
	addGroup(root, "Run the host", setupCommand(log), doctorCommand(log), serveCommand(log), projectCommand(log), keyCommand(log))
	root.AddCommand(versionCommand())
	addHelp(root)
	addCompletions(root)
	return root
}
