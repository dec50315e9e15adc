package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func snapshotCommand(log *stderrlog.Logger) *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:        "snapshot",
		SuggestFor: []string{"commit", "template"},
		Short:      "Create, list and remove saved copies of sessions",
		Long: `A snapshot is a saved copy of a session. Start new sessions from it with
'waxvm create --from', or take a session back to it with 'waxvm restore'.`,
		Example: `  waxvm snapshot create dev template
  waxvm create try-1 --from template`,
	}, snapshotCreateCommand(log), snapshotLsCommand(log), snapshotRmCommand(log))
}

func snapshotRmCommand(log *stderrlog.Logger) *cobra.Command {
	return forEachName(log, "removing", &cobra.Command{
		Use:               "rm SNAP...",
		Short:             "Delete a snapshot",
		Long:              `Rm deletes a snapshot. Sessions that were created from it are not affected.`,
		Example:           "  waxvm snapshot rm template",
		Args:              arguments("SNAP..."),
		ValidArgsFunction: completeSnapshots,
	}, func(ctx context.Context, h *host.Host, name string) error { return h.RemoveSnapshot(ctx, name) })
}

// withCopyFlags adds the flags of a snapshot or a fork to cmd, and returns cmd.
func withCopyFlags(cmd *cobra.Command, options *host.SnapshotOptions) *cobra.Command {
	cmd.Flags().BoolVar(&options.WithMemory, "with-memory", false, "copy the running processes too")
	addWithCheckpoints(cmd, &options.WithCheckpoints)
	return cmd
}

func addWithCheckpoints(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "with-checkpoints", false, "copy what diff and undo need too, which includes files that have been deleted")
}

func snapshotCreateCommand(log *stderrlog.Logger) *cobra.Command {
	var options host.SnapshotOptions
	return withCopyFlags(&cobra.Command{
		Use:   "create NAME SNAP",
		Short: "Save a copy of a session",
		Long: `Create saves a session's settings, files and secrets as they are now, under the
name SNAP. The session stays usable.`,
		Example: `  waxvm snapshot create dev clean
  waxvm snapshot create dev warm --with-memory`,
		Args:              arguments("NAME", "SNAP"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				return log.WithStatus("copying "+args[0], func() error { return s.Snapshot(ctx, args[1], options) })
			})
		},
	}, &options)
}

func snapshotLsCommand(log *stderrlog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the snapshots",
		Example: "  waxvm snapshot ls --json | jq -r '.[] | select(.with_memory) | .name'",
		Args:    noArguments,
	}
	return snapshotListing.bind(cmd, func([]string) ([]host.Snapshot, error) { return fromHost(cmd, log, (*host.Host).Snapshots) })
}

var snapshotListing = listing[host.Snapshot, report.Snapshot]{
	headers: []string{"NAME", "SESSION", "IMAGE", "DISK", "MEMORY", "CREATED"},
	row: func(s host.Snapshot) []string {
		memory := "-"
		if s.Memory > 0 {
			memory = bytesize.Rounded(s.Memory)
		}
		if s.Err != nil {
			return []string{s.Name, "-", "-", bytesize.Rounded(s.Disk), memory, s.Err.Error()}
		}
		return []string{s.Name, s.Session, s.Spec.Image, bytesize.Rounded(s.Disk), memory, formatTime(s.Created)}
	},
	report: report.NewSnapshot,
}
