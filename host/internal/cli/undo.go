package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func undoCommand(log *stderrlog.Logger) *cobra.Command {
	var options host.UndoOptions
	cmd := &cobra.Command{
		Use:   "undo NAME ID",
		Short: "Put a session's files back as they were before a call",
		Long: `Undo takes back the changes that the call ID made to a session's files, and all
later changes. It ends the session's processes, and starts its services again.
The session needs --checkpoints, from create or update.

Undo prints an ID of its own. Undo that ID to get the files back. A call that
was undone keeps its record, so its ID never runs again.`,
		Example: `  waxvm undo dev build-7
  waxvm undo dev build-7 --id back-1 && waxvm undo dev back-1`,
		Args:              arguments("NAME", "ID"),
		ValidArgsFunction: positional(completeSessions, completeCheckpoints),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				undo, err := s.Undo(ctx, args[1], options)
				if err != nil {
					if ctx.Err() != nil || errors.Is(err, host.ErrUnreachable) {
						log.Warnf("the undo may have been done; to be sure, repeat it with --id=%s", quoteID(undo.ID))
					}
					return err
				}
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), undo.ID); err != nil {
					return err
				}
				if undo.CheckpointWarning != "" {
					log.Print(undo.CheckpointWarning)
				}
				log.Warnf("the files are as they were before %s; take this back with: waxvm undo %s", quoteID(args[1]), nameAndID(s.Name(), undo.ID))
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&options.ID, "id", "", "undo at most once under `UNDO-ID` (default a random ID)")
	return cmd
}
