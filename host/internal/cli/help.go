package cli

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host/internal/cli/terminal"
)

// helpWidth is the width to which the commands' descriptions are written. Flags are wrapped to the terminal, if that is wider.
const helpWidth = 80

// addHelp sets the layout of every command's help, and adds cobra's help and completion commands.
// It gives those two examples, and makes them refuse unknown arguments.
func addHelp(root *cobra.Command) {
	root.SetUsageFunc(printUsage)

	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Short, help.Long, help.Example = "Print the help of a command", "", "  waxvm help run\n  waxvm help image build"
	help.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args)
		return err
	}

	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Short = "Print a script that adds Tab completion to a shell"
	completion.Long = `Completion prints a script with which a shell completes waxvm's commands, flags
and names. Installing waxvm installs the scripts for bash, zsh and fish.`
	completion.Example = "  source <(waxvm completion bash)"
	for _, shell := range withSubcommands(completion).Commands() {
		shell.Short = "Print the script for " + shell.Name()
		shell.Example = fmt.Sprintf("  waxvm completion %[1]s >waxvm.%[1]s", shell.Name())
	}
}

// printUsage prints the part of a command's help that follows its description.
func printUsage(cmd *cobra.Command) error {
	usage, examples := cmd.UseLine(), "Examples"
	if cmd.HasSubCommands() {
		usage = cmd.CommandPath() + " COMMAND"
	}
	if !cmd.HasParent() {
		examples = "Start here"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Usage:\n  %s\n\n%s:\n%s\n", usage, examples, cmd.Example)
	printCommands(&text, cmd)
	printFlags(&text, cmd, max(helpWidth, int(terminal.Size().Columns)))
	if cmd.HasSubCommands() {
		fmt.Fprintf(&text, "\nFor a command's flags and examples, run '%s --help'.\n", usage)
	}
	_, err := io.WriteString(cmd.OutOrStderr(), text.String())
	return err
}

// printCommands lists a command's subcommands, with a title wherever their group changes.
func printCommands(w io.Writer, parent *cobra.Command) {
	ungrouped := "Commands"
	if len(parent.Groups()) > 0 {
		ungrouped = "Other commands"
	}
	last := ""
	for _, cmd := range parent.Commands() {
		if cmd.Hidden {
			continue
		}
		if title := cmp.Or(cmd.GroupID, ungrouped); title != last {
			fmt.Fprintf(w, "\n%s:\n", title)
			last = title
		}
		fmt.Fprintf(w, "  %-11s %s\n", cmd.Name(), cmd.Short)
	}
}

// printFlags lists a command's flags by group. The groups are in the order of their first flags,
// but the flags without a group come last unless they come first.
func printFlags(w io.Writer, cmd *cobra.Command, width int) {
	var titles []string
	groups := map[string]*pflag.FlagSet{}
	add := func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		title := ""
		if group := flag.Annotations[groupAnnotation]; group != nil {
			title = group[0]
		}
		if groups[title] == nil {
			groups[title] = new(pflag.FlagSet)
			titles = append(titles, title)
		}
		groups[title].AddFlag(flag)
	}
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	ungrouped := "Flags"
	if i := slices.Index(titles, ""); i > 0 {
		titles, ungrouped = append(slices.Delete(titles, i, i+1), ""), "Other flags"
	}
	for _, title := range titles {
		fmt.Fprintf(w, "\n%s:\n%s", cmp.Or(title, ungrouped), groups[title].FlagUsagesWrapped(width))
	}
}

// addGroup adds commands to root, and lists them under a title in the help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

const groupAnnotation = "group"

// groupFlags lists flags under a title in the help.
func groupFlags(flags *pflag.FlagSet, title string, names ...string) {
	for _, name := range names {
		flags.Lookup(name).Annotations = map[string][]string{groupAnnotation: {title}}
	}
}

// hide leaves flags out of a command's help.
func hide(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flag(name).Hidden = true
	}
}

var statedDefault = regexp.MustCompile(` \(default .*\)$`)

// hideDefaults leaves the defaults out of the help of an update, in which a flag that is not given changes nothing.
func hideDefaults(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Usage = statedDefault.ReplaceAllString(flag.Usage, "") })
}
