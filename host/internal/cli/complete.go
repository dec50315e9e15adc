package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
)

// These complete one argument. None of them starts a daemon or wakes a session.
var (
	completeSessions  = choices(sessionNames)
	completeSnapshots = choices(snapshotNames)
	completeImages    = choices(imageNames)
	completeProjects  = choices(projectNames)
	completeKeys      = choices(keyNames)
	completeFiles     = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	completeLocations = orFiles(sessionNames, ":")
	completeSources   = orFiles(func() []string { return stockImages }, "")
)

var stockImages = []string{
	"stock:base", "stock:dev", "stock:docker", "stock:systemd", "stock:desktop",
	"stock:e2b-base", "stock:e2b-code-interpreter", "stock:e2b-desktop",
}

// flagCompletions has the completion for each flag name, on whichever command has that flag.
var flagCompletions = map[string]cobra.CompletionFunc{
	"image":       orFiles(func() []string { return slices.Concat(imageNames(), []string{"base"}, stockImages) }, ""),
	"tools":       orFiles(imageNames, ":"),
	"from":        completeSnapshots,
	"since":       completeCheckpoints,
	"on-idle":     words("sleep", "pause"),
	"signal":      words("HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP"),
	"platform":    words("linux/amd64", "linux/arm64"),
	"env-file":    completeFiles,
	"upstream-ca": completeFiles,
	"project":     completeProjects,
	"tls-cert":    completeFiles,
	"tls-key":     completeFiles,
	"output":      completeFiles,
	"file":        completeFiles,
	"dir":         completeFiles,
	"volume":      completeFiles,
	"jail":        words("required", "off"),
}

// addCompletions registers flagCompletions, and turns off the completion of local files everywhere else.
func addCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	for _, cmd := range allCommands(root) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if complete := flagCompletions[flag.Name]; complete != nil {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // fails if the flag already has a completion
			}
		})
	}
	check := root.PersistentPreRunE
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Name() == cobra.ShellCompRequestCmd {
			exec, _, _ := root.Find([]string{"exec"})
			exec.Flags().SetInterspersed(true) // so that the flags after the session's name are completed too
			unquoteUsages(root)
		}
		return check(cmd, args)
	}
}

// unquoteUsages removes the back quotes around the names of the flags' values, which a shell would show in its descriptions.
func unquoteUsages(root *cobra.Command) {
	for _, cmd := range allCommands(root) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { _, flag.Usage = pflag.UnquoteUsage(flag) })
	}
}

// positional completes the nth argument with the nth function, and offers nothing after the last.
func positional(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(each) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return each[len(args)](cmd, args, typed)
	}
}

func words(all ...string) cobra.CompletionFunc { return choices(func() []string { return all }) }

// choices offers the entries of a list that start with the typed text and are not yet among the arguments.
func choices(list func() []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, typed string) (matches []string, _ cobra.ShellCompDirective) {
		for _, choice := range list() {
			if strings.HasPrefix(choice, typed) && !slices.Contains(args, choice) && !slices.Contains(matches, choice) {
				matches = append(matches, choice)
			}
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

// orFiles is like choices, but offers local files if no entry matches.
// A suffix is appended to each entry, and tells the shell to add no space after it.
func orFiles(list func() []string, suffix string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		matches, directive := choices(list)(cmd, nil, typed)
		if len(matches) == 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		if suffix != "" {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		for i := range matches {
			matches[i] += suffix
		}
		return matches, directive
	}
}

// completeIDs offers the IDs of the calls of the session that the first argument names, if that session is awake.
func completeIDs(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return words(callIDs(args[0], func(host.Call) bool { return true })...)(cmd, nil, typed)
}

// completeCheckpoints is like completeIDs, but offers only the calls that have a checkpoint.
func completeCheckpoints(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 { // a flag can come before the session's name
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return words(callIDs(args[0], func(call host.Call) bool { return call.HasCheckpoint })...)(cmd, nil, typed)
}
