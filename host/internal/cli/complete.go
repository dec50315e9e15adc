package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/daemon"
)

// What a shell offers for an argument. None of these starts a daemon or wakes a session.
var (
	completeSessions  = choices(sessionNames)
	completeSnapshots = choices(snapshotNames)
	completeImages    = choices(imageNames)
	completeFiles     = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	completePlaces    = orFiles(sessionNames, ":")
	completeSources   = orFiles(func() []string { return stockImages }, "")
)

var stockImages = []string{"stock:base", "stock:systemd", "stock:desktop"}

// flagCompletions go by a flag's name, whichever command has it.
var flagCompletions = map[string]cobra.CompletionFunc{
	"image":       orFiles(func() []string { return slices.Concat(imageNames(), []string{"base"}, stockImages) }, ""),
	"tools":       orFiles(imageNames, ":"),
	"from":        completeSnapshots,
	"on-idle":     words("sleep", "pause"),
	"signal":      words("HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP"),
	"platform":    words("linux/amd64", "linux/arm64"),
	"env-file":    completeFiles,
	"upstream-ca": completeFiles,
	"output":      completeFiles,
}

// addCompletions has every command complete its flags, and offer local files only where it takes them.
func addCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	for _, cmd := range allCommands(root) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if complete := flagCompletions[flag.Name]; complete != nil {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // unless it has its own
			}
		})
	}
	check := root.PersistentPreRunE
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Name() == cobra.ShellCompRequestCmd {
			exec, _, _ := root.Find([]string{"exec"})
			exec.Flags().SetInterspersed(true) // its flags come after its NAME
		}
		return check(cmd, args)
	}
}

// inOrder completes one argument each, and none after those.
func inOrder(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(each) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return each[len(args)](cmd, args, typed)
	}
}

func words(all ...string) cobra.CompletionFunc { return choices(func() []string { return all }) }

// choices offers those that start with what is typed, and are not among the arguments yet.
func choices(list func() []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, typed string) (fitting []string, _ cobra.ShellCompDirective) {
		for _, choice := range list() {
			if strings.HasPrefix(choice, typed) && !slices.Contains(args, choice) && !slices.Contains(fitting, choice) {
				fitting = append(fitting, choice)
			}
		}
		return fitting, cobra.ShellCompDirectiveNoFileComp
	}
}

// orFiles offers local files if no choice fits. A suffix leaves the word open for more.
func orFiles(list func() []string, suffix string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		fitting, directive := choices(list)(cmd, nil, typed)
		if len(fitting) == 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		if suffix != "" {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		for i := range fitting {
			fitting[i] += suffix
		}
		return fitting, directive
	}
}

func imageNames() (names []string) {
	_, all, _ := storedImages()
	for _, image := range all {
		if image.Name != "" {
			names = append(names, image.Name)
		}
	}
	return names
}

// completeIDs offers the calls of the session in the first argument, if that is awake already.
func completeIDs(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	return words(plainIDs(ctx, args[0])...)(cmd, nil, typed)
}

// plainIDs leaves out any ID that a shell would have to quote, since the list is a guest's word.
func plainIDs(ctx context.Context, name string) (ids []string) {
	const most = 1000
	h, err := daemon.Find(ctx)
	if err != nil {
		return nil
	}
	defer h.Close()
	s, err := h.Session(ctx, name)
	if err != nil {
		return nil
	}
	if info, _ := s.Info(ctx); info.State != host.Awake {
		return nil
	}
	for call, err := range s.Calls(ctx) {
		if err == nil && plainWord.MatchString(call.ID) {
			ids = append(ids[max(0, len(ids)+1-most):], call.ID) // the newest
		}
	}
	return ids
}
