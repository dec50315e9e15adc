package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addHelp adds cobra's own commands, with examples, and has them refuse what they don't know.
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
	for _, shell := range family(completion).Commands() {
		shell.Example = fmt.Sprintf("  waxvm completion %[1]s >waxvm.%[1]s", shell.Name())
	}
}

// usageError adds where to read about the right usage.
func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w (see '%s --help')", err, cmd.CommandPath())
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, fmt.Errorf("%s takes no arguments, but got %q", cmd.Name(), args[0]))
	}
	return nil
}

// arguments wants one argument for each name, or more for a last one that ends in "...".
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return usageError(cmd, fmt.Errorf("no %s given", strings.TrimSuffix(names[len(args)], "...")))
		case len(args) > len(names) && !strings.HasSuffix(names[len(names)-1], "..."):
			return usageError(cmd, fmt.Errorf("%q is one argument too many", args[len(names)]))
		}
		return nil
	}
}

// noEmptyFlags refuses what an unset variable in a script leads to. Taken as the default, it would
// make a call with --id run twice, or one with --user run as root.
func noEmptyFlags(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		list, _ := flag.Value.(pflag.SliceValue)
		if flag.Value.Type() == "string" && flag.Value.String() == "" ||
			list != nil && flag.Name != "harness-arg" && slices.Contains(list.GetSlice(), "") {
			err = usageError(cmd, fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name))
		}
		if flag.Name == "user" && strings.HasPrefix(flag.Value.String(), ":") {
			err = usageError(cmd, errors.New("--user has no USER before its colon"))
		}
	})
	return err
}

// family makes cmd one that only leads to others.
func family(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(members...)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		var names []string
		for _, member := range cmd.Commands() {
			names = append(names, member.Name())
		}
		return fmt.Errorf("unknown command %q for %q, which has: %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
	}
	return cmd
}

// addGroup lists some commands under a title in the help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// allCommands returns cmd and all that are below it.
func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, member := range cmd.Commands() {
		all = append(all, allCommands(member)...)
	}
	return all
}

// hide leaves flags out of a command's help.
func hide(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flag(name).Hidden = true
	}
}
