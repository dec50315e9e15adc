package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// checkMoveFlags refuses --keep without --image, or beside a flag that changes the spec. A move and such a change are two
// requests, and one could succeed without the other.
func checkMoveFlags(cmd *cobra.Command) (err error) {
	if !cmd.Flags().Changed("keep") {
		return nil
	}
	if cmd.Flags().Lookup("image").Value.String() == "" {
		return usageError(cmd, errors.New("--keep needs --image IMAGE beside it"))
	}
	cmd.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && flag.Name != "image" && flag.Name != "keep" {
			err = usageError(cmd, fmt.Errorf("a move to another image changes nothing else; give --%s in an update of its own", flag.Name))
		}
	})
	return err
}

// moveToImage prints only the snapshot's name on stdout, so that a script can collect the names.
func moveToImage(ctx context.Context, cmd *cobra.Command, log *stderrlog.Logger, s *host.Session, image string, keep []string) error {
	var snapshot string
	if err := log.WithStatus("moving "+s.Name(), func() (err error) {
		snapshot, err = s.MoveToImage(ctx, image, keep...)
		return err
	}); err != nil {
		return err
	}
	if snapshot == "" {
		log.Warnf("%s has the image %s already, so nothing has changed", s.Name(), image)
		return nil
	}
	log.Warnf("%s has moved to the image %s; this snapshot has it as it was:", s.Name(), image)
	_, err := fmt.Fprintln(cmd.OutOrStdout(), snapshot)
	return err
}
