package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func setupCommand(log *stderrlog.Logger) *cobra.Command {
	var sum string
	cmd := &cobra.Command{
		Use:   "setup [TARBALL]",
		Short: "Get the kernel and images that guests need",
		Long: `Setup puts the assets in your cache, where waxvm and programs that embed it find them:
the guest kernel, the boot and base images, and waxvm-vsock.

TARBALL is the path or URL of what "make dist" makes. Without one, setup builds the assets
from waxvm's source, which takes some minutes the first time.

The old assets stay until the new ones are complete, and VMs that are running aren't disturbed.`,
		Example: `  waxvm setup
  waxvm setup waxvm-v1.0.0-linux-amd64.tar.gz
  waxvm setup https://example.com/waxvm-v1.0.0-linux-amd64.tar.gz --sha256 "$sum"`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0 && !cmd.Flags().Changed("sha256"):
				return nil
			case len(args) > 0 && args[0] == "", cmd.Flags().Changed("sha256") && sum == "":
				return usageError(cmd, errors.New("the tarball or its checksum is empty"))
			}
			return arguments("TARBALL")(cmd, args)
		},
		ValidArgsFunction: positional(completeFiles),
		RunE: func(cmd *cobra.Command, args []string) error {
			tarball := ""
			if len(args) > 0 {
				tarball = args[0]
			}
			return setUp(cmd.Context(), log, tarball, sum)
		},
	}
	cmd.Flags().StringVar(&sum, "sha256", "", "refuse a tarball whose checksum isn't `HEX`")
	return cmd
}
