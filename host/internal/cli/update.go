package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func updateCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		flags                                 specFlags
		removedLabels, removedVariables, keep []string
	)
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a session's spec, or move it to another image",
		Long: `Update changes what its flags name, and nothing else, without waking the session.
The time limits, labels, egress, -e, -u and -w change at once, and the rest at the next cold
boot. A disk can grow but not shrink. --tools replaces all the tool disks, with the images
that have those names now. -e, --allow, --secret and --connect-to add to what the session
has; to replace a list, give its flag the value none first.

With --image and --keep, update moves the session to another image, or to the rebuilt image
of the same name. The kept paths stay exactly as they are, and every other file becomes the
new image's. The session's processes end. Update first makes a snapshot to go back to, and
prints its name.`,
		Example: `  waxvm update dev --memory 4G --disk 50G
  waxvm update dev --idle never --label owner=ci --remove-label team
  waxvm update dev --allow none --allow pypi.org --allow files.pythonhosted.org
  waxvm update dev --image app --keep /workspace --keep /root`,
		Args:              arguments("NAME"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !anyFlagGiven(cmd) {
				return usageError(cmd, errors.New("nothing to change"))
			}
			if flags.withSecrets {
				return usageError(cmd, errors.New("only a new session can take a snapshot's secrets; give values with --secret"))
			}
			if err := cmp.Or(checkMoveFlags(cmd), flags.prepare(cmd)); err != nil {
				return err
			}
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				if err := flags.buildImages(cmd, log); err != nil {
					return err
				}
				if len(keep) > 0 {
					return moveToImage(ctx, cmd, log, s, flags.image, keep)
				}
				return flags.update(ctx, log, s, removedLabels, removedVariables)
			})
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().StringArrayVar(&removedLabels, "remove-label", nil, "remove the label `KEY` (repeatable)")
	cmd.Flags().StringArrayVar(&removedVariables, "remove-env", nil, "remove the variable `NAME`, from the session and its harness (repeatable)")
	cmd.Flags().Lookup("image").Usage = "move to `IMAGE`: a name, or a source to build it from; needs --keep"
	cmd.Flags().StringArrayVar(&keep, "keep", nil, "with --image, keep the file or directory `PATH` as it is (repeatable)")
	hide(cmd, "from", "with-secrets")
	return cmd
}
