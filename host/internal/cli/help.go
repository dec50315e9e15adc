package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// addHelp adds cobra's help and completion commands. It gives them examples, and makes them refuse unknown arguments.
func addHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Example = "  waxvm help run"
	help.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args)
		return err
	}

	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "  source <(waxvm completion bash)"
	for _, shell := range withSubcommands(completion).Commands() {
		shell.Example = fmt.Sprintf("  waxvm completion %[1]s >waxvm.%[1]s", shell.Name())
	}
}

// addGroup adds commands to root, and lists them under a title in the help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// hide leaves flags out of a command's help.
func hide(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flag(name).Hidden = true
	}
}
