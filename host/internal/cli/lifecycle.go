package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
)

func createCommand(v *voice) *cobra.Command {
	var flags specFlags
	cmd := &cobra.Command{
		Use:        "create NAME",
		SuggestFor: []string{"new"},
		Short:      "Create a session",
		Long: `Create makes a session: a name, a spec and a disk that lasts. Its VM boots on any use,
and goes when it is idle. A name has up to 63 of a-z, 0-9, '.', '_' and '-', and starts
with a letter or a digit.`,
		Example: `  waxvm create dev
  waxvm create chat-42 --cpus 2 --memory 2G --idle 30m --label team=search
  waxvm create try-1 --from template
  waxvm create ci --allow github.com --secret name=GH_TOKEN,host=github.com,from-file=token.txt`,
		Args: arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := flags.prepare(cmd); err != nil {
				return err
			}
			if err := flags.buildImages(cmd.Context(), v); err != nil {
				return err
			}
			return withHost(cmd, v, func(ctx context.Context, h *host.Host) error {
				_, err := flags.create(ctx, v, h, args[0], 0)
				return err
			})
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func updateCommand(v *voice) *cobra.Command {
	var (
		flags   specFlags
		removed []string
	)
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a session's spec",
		Long: `Update changes what its flags name, and nothing else, without waking the session.
The time limits, labels and egress change at once, and the rest at the next cold boot.
A disk can grow but not shrink, and the image can't change. --tools replaces all the
tool disks, with the images that have those names now. --allow, --secret and --connect-to
add to what the session has; give one none first to start it afresh.`,
		Example: `  waxvm update dev --memory 4G --disk 50G
  waxvm update dev --idle never --label owner=ci --remove-label team
  waxvm update dev --allow none --allow pypi.org --allow files.pythonhosted.org`,
		Args:              arguments("NAME"),
		ValidArgsFunction: inOrder(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			changes := false
			cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { changes = changes || flag.Changed })
			if !changes {
				return usageError(cmd, errors.New("nothing to change"))
			}
			if flags.withSecrets {
				return usageError(cmd, errors.New("only a new session can take a snapshot's secrets; give values with --secret"))
			}
			if err := flags.prepare(cmd); err != nil {
				return err
			}
			return withSession(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				if err := flags.buildTools(ctx, v); err != nil {
					return err
				}
				return flags.update(ctx, v, s, removed)
			})
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().StringArrayVar(&removed, "remove-label", nil, "remove the label `KEY` (repeatable)")
	hide(cmd, "image", "from", "with-secrets")
	return cmd
}

func sleepCommand(v *voice) *cobra.Command {
	return forEachSession(v, "stopping", &cobra.Command{
		Use:        "sleep NAME...",
		SuggestFor: []string{"stop", "shutdown"},
		Short:      "Stop a session's VM, and keep its disk",
		Long: `Sleep ends a session's processes, by SIGTERM and then SIGKILL, and returns once its disk
is flushed and its VM is gone. Running calls are interrupted. Any use wakes it again.`,
		Example: "  waxvm sleep dev",
	}, func(ctx context.Context, s *host.Session) error { return s.Sleep(ctx) })
}

func pauseCommand(v *voice) *cobra.Command {
	return forEachSession(v, "pausing", &cobra.Command{
		Use:        "pause NAME...",
		SuggestFor: []string{"suspend"},
		Short:      "Save a session's memory, and free it",
		Long: `Pause saves a session's memory and ends its VM. On any use its processes carry on,
and readers that are attached to its calls wait for that. One that is asleep stays so.`,
		Example: "  waxvm pause dev",
	}, func(ctx context.Context, s *host.Session) error { return s.Pause(ctx) })
}

func wakeCommand(v *voice) *cobra.Command {
	var wait bool
	cmd := forEachSession(v, "waking", &cobra.Command{
		Use:        "wake NAME...",
		SuggestFor: []string{"start", "resume", "boot"},
		Short:      "Boot or resume a session now, so that its next use needn't wait",
		Example:    "  waxvm wake dev\n  waxvm wake box --wait",
	}, func(ctx context.Context, s *host.Session) error {
		if err := wake(ctx, v, s); err != nil || !wait {
			return err
		}
		return s.WaitForBoot(ctx)
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the session's systemd to start its units, and fail if any has failed")
	return cmd
}

func rmCommand(v *voice) *cobra.Command {
	return forEachName(v, "removing", &cobra.Command{
		Use:        "rm NAME...",
		SuggestFor: []string{"delete", "remove", "destroy"},
		Short:      "Delete a session and its disk",
		Long: `Rm kills a session's VM, if it has one, and deletes all that it stored, even if that is damaged.
Its snapshots stay, and rm names them.`,
		Example: `  waxvm rm dev
  waxvm ls --label team=search --json | jq -r '.[].name' | xargs -r waxvm rm`,
		Args:              arguments("NAME..."),
		ValidArgsFunction: completeSessions,
	}, func(ctx context.Context, h *host.Host, name string) error {
		if err := h.Remove(ctx, name); err != nil {
			return err
		}
		snapshots, err := h.Snapshots(ctx)
		for _, snapshot := range snapshots {
			if snapshot.Session == name {
				v.warn(fmt.Sprintf("the snapshot %s still has a copy of %s; 'waxvm snapshot rm %[1]s' deletes it", snapshot.Name, name))
			}
		}
		return err
	})
}

// forEachName makes cmd do something for each name that it is given, going on past a failure.
func forEachName(v *voice, doing string, cmd *cobra.Command, do func(context.Context, *host.Host, string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		return withHost(cmd, v, func(ctx context.Context, h *host.Host) (all error) {
			for _, name := range names {
				all = errors.Join(all, v.waiting(doing+" "+name, func() error { return do(ctx, h, name) }))
			}
			return all
		})
	}
	return cmd
}

// forEachSession is forEachName for sessions that must be sound.
func forEachSession(v *voice, doing string, cmd *cobra.Command, do func(context.Context, *host.Session) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = arguments("NAME..."), completeSessions
	return forEachName(v, doing, cmd, func(ctx context.Context, h *host.Host, name string) error {
		s, err := h.Session(ctx, name)
		if err != nil {
			return err
		}
		return do(ctx, s)
	})
}
