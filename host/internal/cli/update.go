package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func updateCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		flags                           specFlags
		removedLabels, removedVariables []string
	)
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a session's spec",
		Long: `Update changes what its flags name, and nothing else, without waking the session.
The time limits, labels, egress, -e, -u and -w change at once, and the rest at the next cold
boot. A disk can grow but not shrink, and the image can't change. --tools replaces all the
tool disks, with the images that have those names now. -e, --allow, --secret and --connect-to
add to what the session has; to replace a list, give its flag the value none first.`,
		Example: `  waxvm update dev --memory 4G --disk 50G
  waxvm update dev --idle never --label owner=ci --remove-label team
  waxvm update dev --allow none --allow pypi.org --allow files.pythonhosted.org`,
		Args:              arguments("NAME"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !anyFlagGiven(cmd) {
				return usageError(cmd, errors.New("nothing to change"))
			}
			if flags.withSecrets {
				return usageError(cmd, errors.New("only a new session can take a snapshot's secrets; give values with --secret"))
			}
			if err := flags.prepare(cmd); err != nil {
				return err
			}
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				if err := flags.buildImages(cmd, log); err != nil {
					return err
				}
				return flags.update(ctx, log, s, removedLabels, removedVariables)
			})
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().StringArrayVar(&removedLabels, "remove-label", nil, "remove the label `KEY` (repeatable)")
	cmd.Flags().StringArrayVar(&removedVariables, "remove-env", nil, "remove the variable `NAME`, from the session and its harness (repeatable)")
	hide(cmd, "image", "from", "with-secrets")
	return cmd
}
