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
		Long: `Doctor checks that this machine has all that a guest needs, and says how to get
whatever is missing. It says whether guests would run in Firecracker or QEMU,
and with KVM or emulation. It also warns of settings that make guests slower or
less safe, such as swap.

With --boot, doctor then starts a throwaway guest, and tests and times its
isolation, a call, network access, a pause, a fork and a sleep. Run that once on
each new machine. To report a bug, add --json and paste the output.

The exit status is 0 if guests can run, even if slowly, and otherwise 125.`,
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
