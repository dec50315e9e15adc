package cli

import "github.com/spf13/cobra"

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run guests",
		Long: `Doctor checks all that a guest needs, says how to get whatever is missing, and says
which VMM and accelerator would be used. It also warns of swap, SMT and a host kernel
that is slow to create VMs. It changes nothing and boots nothing.

The exit status is 0 if guests can run, even if slowly, and 125 if they can't.`,
		Example: `  waxvm doctor
  waxvm doctor --json | jq -r .accel`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return diagnose(cmd.Context(), cmd.OutOrStdout(), asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as one JSON object")
	return cmd
}
