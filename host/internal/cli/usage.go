package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// usageError adds a pointer to the command's help to err.
func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w (see '%s --help')", err, cmd.CommandPath())
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, fmt.Errorf("%s takes no arguments, but got %q", cmd.Name(), args[0]))
	}
	return nil
}

// arguments requires one argument for each name. If the last name ends in "...", it accepts more.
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

// checkNoEmptyFlags refuses flags with empty values, which usually come from an unset variable in a script.
// Using the default instead would be dangerous: a call with --id could run twice, and a call with --user would run as root.
func checkNoEmptyFlags(cmd *cobra.Command, _ []string) (err error) {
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

// anyFlagGiven reports whether the command line has one of the command's own flags, other than those named.
func anyFlagGiven(cmd *cobra.Command, except ...string) (given bool) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed && !slices.Contains(except, flag.Name) })
	return given
}

// withSubcommands makes cmd a parent of other commands. On its own it prints its help.
func withSubcommands(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(subcommands...)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		var names []string
		for _, sub := range cmd.Commands() {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("unknown command %q for %q, which has: %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
	}
	return cmd
}

// allCommands returns cmd and all its descendants.
func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		all = append(all, allCommands(sub)...)
	}
	return all
}
