package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
)

func snapshotCommand(v *voice) *cobra.Command {
	return family(&cobra.Command{
		Use:        "snapshot",
		SuggestFor: []string{"commit", "template"},
		Short:      "Create, list and remove snapshots, from which sessions start",
		Example:    "  waxvm snapshot create dev template --with-memory && waxvm create try-1 --from template",
	}, snapshotCreateCommand(v), snapshotLsCommand(v), snapshotRmCommand(v))
}

func snapshotRmCommand(v *voice) *cobra.Command {
	return forEachName(v, "removing", &cobra.Command{
		Use:               "rm SNAP...",
		Short:             "Delete a snapshot, which does no harm to what came from it",
		Example:           "  waxvm snapshot rm template",
		Args:              arguments("SNAP..."),
		ValidArgsFunction: completeSnapshots,
	}, func(ctx context.Context, h *host.Host, name string) error { return h.RemoveSnapshot(ctx, name) })
}

// copyFlags gives cmd the flags of a copy.
func copyFlags(cmd *cobra.Command, options *host.SnapshotOptions) *cobra.Command {
	cmd.Flags().BoolVar(&options.WithMemory, "with-memory", false, "copy the running processes too")
	return cmd
}

func snapshotCreateCommand(v *voice) *cobra.Command {
	var options host.SnapshotOptions
	return copyFlags(&cobra.Command{
		Use:   "create NAME SNAP",
		Short: "Freeze a copy of a session",
		Long: `Create keeps a session's spec, disk and secrets as they are now, under the name SNAP.
The session carries on.`,
		Example: `  waxvm snapshot create dev clean
  waxvm snapshot create dev warm --with-memory`,
		Args:              arguments("NAME", "SNAP"),
		ValidArgsFunction: inOrder(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				return v.waiting("copying "+args[0], func() error { return s.Snapshot(ctx, args[1], options) })
			})
		},
	}, &options)
}

func forkCommand(v *voice) *cobra.Command {
	var options host.SnapshotOptions
	return copyFlags(&cobra.Command{
		Use:        "fork NAME NEW...",
		SuggestFor: []string{"clone"},
		Short:      "Make new sessions that are copies of one",
		Long: `Fork makes up to 64 copies of a session as it is now. Each is a machine of its own, with its
own disk, random state, host name and tokens. The session carries on.`,
		Example: `  waxvm fork dev backup
  waxvm fork dev try-1 try-2 try-3 --with-memory`,
		Args:              arguments("NAME", "NEW..."),
		ValidArgsFunction: inOrder(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				return v.waiting("copying "+args[0], func() error {
					_, err := s.Fork(ctx, options, args[1:]...)
					return err
				})
			})
		},
	}, &options)
}

func snapshotLsCommand(v *voice) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the snapshots",
		Example: "  waxvm snapshot ls --json | jq -r '.[] | select(.with_memory) | .name'",
		Args:    noArguments,
	}
	return snapshotListing.give(cmd, func([]string) (all []host.Snapshot, err error) {
		err = withHost(cmd, v, func(ctx context.Context, h *host.Host) error {
			all, err = h.Snapshots(ctx)
			return err
		})
		return all, err
	})
}

var snapshotListing = listing[host.Snapshot, snapshotReport]{
	heads: []string{"NAME", "SESSION", "IMAGE", "DISK", "MEMORY", "CREATED"},
	row: func(s host.Snapshot) []string {
		memory := "-"
		if s.Memory > 0 {
			memory = roomText(s.Memory)
		}
		if s.Err != nil {
			return []string{s.Name, "-", "-", roomText(s.Disk), memory, s.Err.Error()}
		}
		return []string{s.Name, s.Session, s.Spec.Image, roomText(s.Disk), memory, timeText(s.Created)}
	},
	report: func(s host.Snapshot) snapshotReport {
		r := snapshotReport{Name: s.Name, Session: s.Session, Image: s.Spec.Image, Created: s.Created, WithMemory: s.Memory > 0}
		r.Usage.DiskBytes, r.Usage.MemoryBytes = s.Disk, s.Memory
		if s.Err != nil {
			r.Problem = s.Err.Error()
		}
		return r
	},
}

// A snapshotReport is what --json prints for a snapshot. Its names are a promise, documented in docs/cli.md.
type snapshotReport struct {
	Name       string    `json:"name"`
	Problem    string    `json:"problem,omitempty"`
	Session    string    `json:"session"`
	Image      string    `json:"image"`
	Created    time.Time `json:"created,omitzero"`
	WithMemory bool      `json:"with_memory"`
	Usage      struct {
		DiskBytes   int64 `json:"disk_bytes"`
		MemoryBytes int64 `json:"memory_bytes"`
	} `json:"usage"`
}
