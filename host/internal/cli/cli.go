// Package cli is the waxvm command line. Its manual is docs/cli.md.
package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"
)

// Main runs the command that os.Args names, and returns the exit status.
func Main() int {
	ctx := untilSignaled()
	v := &voice{w: os.Stderr}
	root := rootCommand(v)
	root.SetOut(interruptibleWriter{ctx, root.OutOrStdout()})
	err := root.ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // whatever else went wrong followed from it
	}
	status, why := exitStatus(err)
	if why != "" {
		v.say(why)
	}
	return status
}

func rootCommand(v *voice) *cobra.Command {
	root := &cobra.Command{
		Use: "waxvm",
		Long: `waxvm gives an AI agent its own computer: a microVM in which the agent is root,
and the operator's control process still can't be touched.`,
		Example: `  waxvm run -- python3 -c 'print(6*7)'
  waxvm create dev && waxvm exec dev -t -- bash
  waxvm doctor`,
		Version:           versionLine(),
		PersistentPreRunE: noEmptyFlags,
		SilenceErrors:     true,
		SilenceUsage:      true,

		SuggestionsMinimumDistance: 1, // or rm would be offered for any two letters
	}
	root.SetOut(pipeWriter{os.Stdout})
	root.SetErr(pipeWriter{os.Stderr})
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.PersistentFlags().BoolVarP(&v.quiet, "quiet", "q", false, "keep waxvm's own messages to errors")
	root.Flags().Bool("version", false, "print waxvm's version") // cobra's own would take -v
	cobra.EnableCommandSorting = false
	addGroup(root, "Run commands",
		runCommand(v), execCommand(v), sendCommand(v), attachCommand(v), killCommand(v), callsCommand(v))
	addGroup(root, "Keep sessions",
		createCommand(v), updateCommand(v), lsCommand(v), infoCommand(v), logsCommand(v),
		sleepCommand(v), pauseCommand(v), wakeCommand(v), rmCommand(v))
	addGroup(root, "Reach into a session",
		cpCommand(v), forwardCommand(v), screenshotCommand(v), mcpCommand(v))
	addGroup(root, "Build and copy",
		imageCommand(v), snapshotCommand(v), forkCommand(v), exportCommand(v), importCommand(v))
	addGroup(root, "Run the host",
		setupCommand(v), doctorCommand(), serveCommand(v), versionCommand())
	addHelp(root)
	addCompletions(root)
	return root
}
