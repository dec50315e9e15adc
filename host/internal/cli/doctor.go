package cli

import (
	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func doctorCommand(log *stderrlog.Logger) *cobra.Command {
	var boot, asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run guests",
		Long: `Doctor checks all that a guest needs, says how to get whatever is missing, and says
which VMM and accelerator would be used. It also warns of swap, SMT and a host kernel
that is slow to create VMs.

With --boot, it then boots a throwaway guest and tries the seal, a call with an ID,
egress to a server on loopback, a pause, a resume, a fork, a sleep and a wake, and
prints the time of each. Run that once on each new machine. To report a bug, add --json
and paste the output. It has your home directory as ~.

The exit status is 0 if guests can run, even if slowly, and 125 if they can't.`,
		Example: `  waxvm doctor
  waxvm doctor --boot
  waxvm doctor --json | jq -r .accel`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return diagnose(cmd.Context(), log, cmd.OutOrStdout(), boot, asJSON)
		},
	}
	cmd.Flags().BoolVar(&boot, "boot", false, "also boot a guest, and test and time it")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as one JSON object")
	return cmd
}
