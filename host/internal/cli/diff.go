package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/changetext"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/cli/terminal"
	"github.com/waxvm/waxvm/host/internal/printable"
)

func diffCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		since, dir               string
		patch, gitIgnore, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "diff NAME [ID | --since ID]",
		Short: "List the files that a call changed, or print a patch",
		Long: `Diff lists the paths that were added, changed, removed or renamed while the call
ID ran. Without an ID, it shows the latest call that changed any files. The
session needs --checkpoints, from create or update.

With --patch, diff prints a patch for 'git apply'. A patch covers one directory,
and leaves out any .git in it.`,
		Example: `  waxvm diff dev build-7
  waxvm exec dev --id start -- true
  waxvm diff dev --since start --patch --path /root/app >work.patch`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case patch && asJSON:
				return usageError(cmd, errors.New("give --patch or --json, not both"))
			case len(args) < 2:
				return arguments("NAME")(cmd, args)
			case since != "":
				return usageError(cmd, errors.New("give an ID or --since ID, not both"))
			case args[1] == "":
				return usageError(cmd, errors.New("the ID is empty; give it a value, or leave it out"))
			}
			return arguments("NAME", "ID")(cmd, args)
		},
		ValidArgsFunction: positional(completeSessions, completeCheckpoints),
		RunE: func(cmd *cobra.Command, args []string) error {
			options := host.DiffOptions{ID: since, Since: since != "", Dir: dir, GitIgnore: gitIgnore, Span: new(host.DiffSpan)}
			if len(args) == 2 {
				options.ID = args[1]
			}
			return withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) (err error) {
				if patch {
					err = printPatch(ctx, cmd.OutOrStdout(), s, options)
				} else {
					err = printChanges(ctx, cmd.OutOrStdout(), s, options, asJSON)
				}
				if err != nil || asJSON {
					return err
				}
				if options.ID == "" && options.Span.ID != "" {
					log.Warnf("these are the changes of %s", quoteID(options.Span.ID))
				}
				if options.Span.Overlapped {
					log.Warnf("other calls ran at the same time, so some of these changes may be theirs")
				}
				return nil
			})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&since, "since", "", "show all changes from the start of the call `ID` until now")
	cmd.Flags().BoolVar(&patch, "patch", false, "print a patch for git apply")
	cmd.Flags().StringVar(&dir, "path", "", "compare only the guest's directory `DIR` (default /, or with --patch the session's working directory)")
	cmd.Flags().BoolVar(&gitIgnore, "gitignore", false, "leave out the files that git ignores")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func printChanges(ctx context.Context, w io.Writer, s *host.Session, options host.DiffOptions, asJSON bool) error {
	changes, err := collectChanges(s.Diff(ctx, options))
	if err != nil {
		return err
	}
	if asJSON {
		return report.Print(w, report.NewDiff(*options.Span, changes))
	}
	buffered := bufio.NewWriter(w)
	for _, change := range changes {
		fmt.Fprintln(buffered, changetext.Line(options.Span.Dir, change))
	}
	return buffered.Flush()
}

func collectChanges(changes iter.Seq2[host.Change, error]) ([]host.Change, error) {
	return collect(changes, changeSize, errors.New("the list is over its limit of a million paths or 256 MiB; choose a directory with --path"))
}

func changeSize(change host.Change) (bytes int) {
	for _, v := range []*host.FileVersion{change.Old, change.New} {
		if v != nil {
			bytes += len(v.Path) + len(v.Target)
		}
	}
	return bytes
}

var errNoPatchDir = errors.New("a patch is for one directory, and the session's directory is /; name another with --path DIR")

func printPatch(ctx context.Context, w io.Writer, s *host.Session, options host.DiffOptions) error {
	if terminal.Is(os.Stdout) {
		w = &printable.Writer{W: w}
	}
	// Only the guest knows the session's directory, which may come from the image.
	implied := options.Dir == ""
	lacksDir := func() bool { return implied && options.Span.Dir == "/" }
	options.Dir = cmp.Or(options.Dir, ".")
	err := s.WritePatch(ctx, writerFunc(func(p []byte) (int, error) {
		if lacksDir() {
			return 0, errNoPatchDir
		}
		return w.Write(p)
	}), options)
	if lacksDir() {
		return errNoPatchDir
	}
	return err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
