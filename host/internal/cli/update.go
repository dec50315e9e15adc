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
		Short: "Change a session's settings, or move it to another image",
		Long: `Update changes the settings that its flags name, and doesn't wake the session.
The time limits, labels, network flags, -e, -u and -w change at once. The rest
change when the session next wakes from sleep. A disk can grow but not shrink.

--tools replaces all the images that it mounted before. -e, --harness-env,
--allow, --secret and --connect-to add to what the session has. The value none
clears any of these, and also --upstream-ca and --harness.

With --image and --keep, update moves the session to another image, or to the
rebuilt image of the same name. The kept paths stay as they are, and every other
file becomes the new image's. The session's processes end. Update first makes a
snapshot to go back to, and prints its name.`,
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
	cmd.Flag("image").Usage = "move to `IMAGE`: a name, or a source to build it from; needs --keep"
	cmd.Flags().StringArrayVar(&keep, "keep", nil, "with --image, keep the file or directory `PATH` as it is (repeatable)")
	groupFlags(cmd.Flags(), "VM flags", "keep")
	groupFlags(cmd.Flags(), "Call flags", "remove-env")
	hide(cmd, "from", "with-secrets")
	hideDefaults(cmd)
	return cmd
}
