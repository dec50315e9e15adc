package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/proto/protocol"
)

func createCommand(log *stderrlog.Logger) *cobra.Command {
	var flags specFlags
	cmd := &cobra.Command{
		Use:        "create NAME",
		SuggestFor: []string{"new"},
		Short:      "Create a session: a VM whose disk lasts",
		Long: `Create makes a session: a name, some settings and a disk that lasts until you
run rm. The session's VM starts whenever you use it, and stops when it is idle.
It reaches no network unless you give --allow.

A name has up to 63 characters from a-z, 0-9, '.', '_' and '-', and starts with
a letter or a digit. Write a SIZE as 512M or 2G, and a DURATION as 90s, 5m or
never.`,
		Example: `  waxvm create dev
  waxvm create chat-42 --cpus 2 --memory 2G --idle 30m --label team=search
  waxvm create app --image stock:dev -u agent -w /home/agent/app -e CI=1
  waxvm create try-1 --from template
  waxvm create ci --allow github.com \
    --secret name=GH_TOKEN,host=github.com,from-file=token.txt`,
		Args: arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(protocol.CheckName("session", args[0]), flags.prepare(cmd)); err != nil {
				return err
			}
			if err := flags.buildImages(cmd, log); err != nil {
				return err
			}
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
				_, err := flags.create(ctx, log, h, args[0])
				return err
			})
		},
	}
	flags.register(cmd.Flags())
	return cmd
}
